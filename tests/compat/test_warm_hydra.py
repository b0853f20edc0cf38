"""The tests' commands get the very configuration that Hydra gives a user's."""

import pytest
import warm_hydra
from fairseq import options
from fairseq.dataclass import utils
from fairseq_runs import BLEU, CCL, TINY

import ccl_fairseq.tasks  # noqa: F401

STAGES = ["--ccl-cutoff", "0.1,0@0.5", "--ccl-schedule", "off", "--ccl-t-max", "it's", "--update-freq", "1,2"]
SPEECH = ["--task", "ccl_speech_to_text", "--arch", "s2t_transformer_s", "--criterion", "ccl_framemask"]


@pytest.mark.parametrize(
    ("parser", "flags"),
    [
        (options.get_training_parser, [*CCL, *TINY, *BLEU, *STAGES, "--lr-scheduler", "inverse_sqrt", "--bf16"]),
        (options.get_training_parser, [*SPEECH, "--optimizer", "ccl_muon", "--seed", "3"]),
        (options.get_interactive_generation_parser, ["--path", "a:b", "--bpe", "subword_nmt", "--bpe-codes", "c"]),
    ],
    ids=["text", "speech", "decoding"],
)
def test_the_shortcut_composes_what_hydra_does(parser, flags, monkeypatch):
    args = options.parse_args_and_arch(parser(), ["prepared data", *flags])
    by_hydra = utils.convert_namespace_to_omegaconf(args)
    monkeypatch.setattr(utils, "compose", warm_hydra.compose)
    assert repr(utils.convert_namespace_to_omegaconf(args)) == repr(by_hydra)
