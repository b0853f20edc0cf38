"""The arms of `ccl compare`, and the values that they try. Light to import, for --help."""

import itertools
import math
from collections.abc import Iterable, Mapping

from ...core.settings import flag
from ...errors import CCLError, quoted
from ...limits import MAX_SETTINGS_TRIED
from ..train.choices import checked
from .plan import Arm, Settings

METHODS = {
    "baseline": Arm("Baseline"),
    "rdrop": Arm("R-Drop"),
    "ccl": Arm("CCL, the paper's", "rdrop", takes_t_max=True),
    "staged": Arm("Staged"),
}
UNTUNED = "untuned"  # a pretrained model as it is
ARMS = {UNTUNED: Arm("Before tuning", one_seed=True), **METHODS}
PAIRS = [(arm, control) for control in ("baseline", "rdrop") for arm in METHODS if arm not in (control, "baseline")]
# These change neither the prepared data nor the cost of an update.
TRIABLE = ("lr", "alpha", "dropout", "label_smoothing", "weight_decay", "warmup", "average")

Tries = Mapping[str, list[float]]


def read_tries(texts: Iterable[str]) -> Tries:
    """Each is NAME=VALUE,VALUE."""
    tries: dict[str, list[float]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        if (name := name.strip().replace("-", "_").lower()) not in TRIABLE or not values:
            names = ", ".join(flag(each)[2:] for each in TRIABLE)
            raise CCLError(f"--try takes one of {names} and its values, as in lr=1e-4,3e-4, not {quoted(text)}.")
        tries[name] = sorted({*tries.get(name, ()), *(checked(name, value) for value in values.split(","))})
    if alone := [name for name, values in tries.items() if len(values) == 1]:
        raise CCLError(f"--try has one value for {alone[0]}; add another after a comma, or give {flag(alone[0])}.")
    if math.prod(map(len, tries.values())) > MAX_SETTINGS_TRIED:
        raise CCLError(f"--try has over {MAX_SETTINGS_TRIED} combinations, the limit, and each is a run of each arm.")
    return dict(sorted(tries.items()))


def options_for(tries: Tries) -> dict[str, list[Settings]]:
    """Every combination. One view has no alpha, and the paper's method takes the settings of its pilot."""

    def combinations(names: list[str]) -> list[Settings]:
        return [dict(zip(names, values, strict=True)) for values in itertools.product(*(tries[name] for name in names))]

    options = dict.fromkeys(("rdrop", "staged"), combinations(list(tries)))
    return options | {"baseline": combinations([name for name in tries if name != "alpha"])}
