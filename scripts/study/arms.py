"""The study's arms, their flags, and how validation chooses among their settings."""

import statistics

from scales import Scale

from ccl_fairseq.workflows.compare.plan import Arm, Plan, Result

CHECKPOINTS = ("best", "average")  # each translates the test set once

_RDROP = "--task ccl_translation --criterion ccl_rdrop"
_CIPHER = "--task ccl_translation --criterion ccl_cipherdaug"
_WITH_FLAGS = {
    "baseline": (Arm("Baseline"), "--task translation --criterion label_smoothed_cross_entropy"),
    "rdrop": (Arm("R-Drop"), f"{_RDROP} --ccl-schedule off"),
    "rdrop-ccl": (Arm("R-Drop + CCL, the paper's", "rdrop", True), _RDROP),
    "rdrop-linear": (Arm("R-Drop + CCL, our defaults", "rdrop"), f"{_RDROP} --ccl-schedule linear"),
    "rdrop-length": (Arm("R-Drop + CCL by length", "rdrop", True, True), f"{_RDROP} --ccl-difficulty length"),
    "rdrop-nll": (Arm("R-Drop + CCL by NLL", "rdrop", True, True), f"{_RDROP} --ccl-difficulty nll"),
    "rdrop-shuffled": (Arm("R-Drop + CCL, weights shuffled", "rdrop", True, True), f"{_RDROP} --ccl-shuffle-weights"),
    "cipherdaug": (Arm("Cipher", one_seed=True), f"{_CIPHER} --ccl-schedule off"),
    "cipherdaug-ccl": (Arm("Cipher + CCL, the paper's", "cipherdaug", True, True), _CIPHER),
}
ARMS = {name: arm for name, (arm, _) in _WITH_FLAGS.items()}
FLAGS = {name: flags.split() for name, (_, flags) in _WITH_FLAGS.items()}
# As in the paper, CCL is compared with its own vanilla CL.
PAIRS = [(name, arm.twin or "baseline") for name, arm in ARMS.items() if name != "baseline"]


def plan_for(scale: Scale, seeds: int, results: dict[str, Result]) -> Plan:
    return Plan(ARMS, scale.candidates, seeds, results, valid_bleu)


def valid_bleu(result: Result) -> float:
    """The mean of its five best readings, since one alone is mostly luck."""
    return statistics.mean(sorted(row["valid_bleu"] for row in result["validations"])[-5:])


def varied_flags(scale: Scale) -> set[str]:
    """Those that tell runs apart. Given for all, one would make runs of different names the same."""
    of_arms = {word for flags in FLAGS.values() for word in flags if word.startswith("--")}
    tried = {f"--{flag}" for options in scale.candidates.values() for settings in options for flag in settings}
    return {"--seed", "--ccl-t-max", *of_arms, *tried}
