"""The method, on torch alone. Equation numbers are the paper's; docs/method.md has them all."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .batch_plan import BatchPlan as BatchPlan
    from .consistency_loss import ConsistencyLoss as ConsistencyLoss
    from .engine import Engine as Engine
    from .host import Host as Host
    from .host import Setup as Setup
    from .measures import FixedMeasure as FixedMeasure
    from .measures import Measure as Measure
    from .measures import register_measure as register_measure
    from .plan import RunLength as RunLength
    from .schedules import Schedule as Schedule
    from .schedules import register_schedule as register_schedule
    from .settings import CCLSettings as CCLSettings
    from .views import Source as Source
    from .views import View as View
    from .views import register_view as register_view

_MODULE_OF = {
    "BatchPlan": "batch_plan",
    "CCLSettings": "settings",
    "ConsistencyLoss": "consistency_loss",
    "Engine": "engine",
    "FixedMeasure": "measures",
    "Host": "host",
    "Measure": "measures",
    "RunLength": "plan",
    "Schedule": "schedules",
    "Setup": "host",
    "Source": "views",
    "View": "views",
    "register_measure": "measures",
    "register_schedule": "schedules",
    "register_view": "views",
}


def __getattr__(name: str) -> Any:
    """On demand, so that `ccl --help` can read the settings without importing torch."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
