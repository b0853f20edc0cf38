"""What the fork server loads, so that each command is spared it. Nothing of ours is imported here."""

import copy
import functools
import gc
import importlib
from contextlib import suppress

from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser

LIBRARIES = """
fairseq.trainer fairseq.sequence_generator sacrebleu sacremoses torch._dynamo pytest h5py scipy.stats
matplotlib.figure transformers.models.t5.modeling_t5 transformers.trainer peft
"""
for name in LIBRARIES.split():
    with suppress(ImportError):  # the last ones are optional
        importlib.import_module(name)

# Much of a toy command's time is Hydra's: it copies its whole store, though it copies each entry again to use it,
# and parses some 300 settings, nearly all of them defaults.
ConfigStore.__deepcopy__ = lambda store, _: store
_parse_rule, _parsers = OverridesParser.parse_rule, []


@functools.cache
def _parsed(text, rule):
    return _parse_rule(_parsers[-1], text, rule)


def parse_rule(parser, text, rule):
    _parsers[:] = [parser]
    return copy.copy(_parsed(text, rule))


OverridesParser.parse_rule = parse_rule
convert_namespace_to_omegaconf(
    options.parse_args_and_arch(options.get_training_parser(), ["bin", "--arch", "transformer"])
)
gc.freeze()  # or each forked process would touch, and so copy, all these objects
