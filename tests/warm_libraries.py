"""What the fork server loads, so that each command is spared it. Nothing of ours is imported here."""

import gc
import importlib
from contextlib import suppress

import warm_hydra
from fairseq import options
from fairseq.dataclass import utils

LIBRARIES = """
fairseq.trainer fairseq.sequence_generator sacrebleu sacremoses torch._dynamo pytest h5py scipy.stats
matplotlib.figure transformers.models.t5.modeling_t5 transformers.trainer peft
"""
for name in LIBRARIES.split():
    with suppress(ImportError):  # the last ones are optional
        importlib.import_module(name)

utils.compose = warm_hydra.compose
utils.convert_namespace_to_omegaconf(
    options.parse_args_and_arch(options.get_training_parser(), ["bin", "--arch", "transformer", "--optimizer", "adam"])
)
gc.freeze()  # or each forked process would touch, and so copy, all these objects
