"""A stand-in for Hydra's `compose`, which would take 40% of a toy fairseq command."""

import copy
import functools

from fairseq.dataclass import utils
from hydra import initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

_hydra_compose, _parser = utils.compose, OverridesParser.create()


@functools.cache
def _defaults():
    """Return fairseq's default configuration, as Hydra composes it."""
    GlobalHydra.instance().clear()
    with initialize_config_module("fairseq.config", version_base="1.1"):
        return _hydra_compose("config", strict=False)


@functools.cache
def _parsed(override):
    """Return the key and the parsed value of a Hydra override."""
    return override.partition("=")[0], _parser.parse_override(override).value()


@functools.cache
def _is_a_default(override):
    key, value = _parsed(override)
    section, _, name = key.partition(".")
    if isinstance(ConfigStore.instance().repo.get(section), dict):
        return False  # a group's defaults depend on which of it is chosen
    node = _defaults()[section]._get_node(name)
    return repr(node._value()) == repr(value)


def compose(_name, overrides, strict):
    """Return what Hydra would, by applying the overrides to a copy of the defaults, which it composes only once."""
    cfg, groups = copy.deepcopy(_defaults()), ConfigStore.instance().repo
    for override in overrides:
        key, value = _parsed(override)
        if "." not in key:  # a group, such as task=translation
            cfg[key] = groups[key][f"{value}.yaml"].node
        elif not _is_a_default(override):
            OmegaConf.update(cfg, key, value)
    return cfg
