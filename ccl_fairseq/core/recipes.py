"""The staged curriculum: stages chosen to suit a run's length. docs/results.md has the runs behind the numbers."""

import math
from typing import NamedTuple

RECIPE_ALPHA = 2.5
_AVERAGE, _CUTOFF, _SUBWORD_DROPOUT, _SWAPPED = 0.05, 0.03, 0.15, 0.3
# Noise pays once a model has the time to learn its corpus by heart. Strength rises with the logarithm between these.
_EPOCHS_OF_SWAPPING, _EPOCHS_OF_SAMPLING, _LEAST_STRENGTH = (3, 24), (10, 40), 0.1
# With glosses, a shorter run needs its last updates on real sentences, and a longer one would memorise them.
_EPOCHS_OF_LATE_CHUNKS = (16, 32)
# Until the first of these, swaps alone keep a model from memorising, and more updates gain more than a second view.
_EPOCHS_OF_TWO_VIEWS = (35, 50)
# In pairs. A larger corpus shows enough of each word without noise, and takes minutes to align.
_MOST_TO_SWAP, _LARGE_CORPUS = 200_000, 1_000_000

Parts = dict[str, str | float]

# What a model with a word table must keep practising: slots for `ccl translate`, and plain sources for its export.
WITH_GLOSSES: Parts = {"stand_ins": "0.3", "unglossed": "0.15"}


class Budget(NamedTuple):
    """What the staged curriculum is fitted to."""

    epochs: float
    sentences: int
    pretrained: bool
    can_swap: bool
    needs_two_views: bool = False  # as weights by the CL loss do
    has_glosses: bool = False


def staged(budget: Budget) -> Parts:
    """Return the staged curriculum's flags: synthetic pairs first, and the plain task last."""
    if budget.pretrained:  # it knows its languages already, and memorises within a few epochs
        return {"cutoff": str(_CUTOFF), "average": _AVERAGE, **(WITH_GLOSSES if budget.has_glosses else {})}
    swaps = budget.can_swap and budget.sentences <= _MOST_TO_SWAP
    parts = _parts_with_glosses if budget.has_glosses else _parts_with_swaps if swaps else _parts_with_subword_dropout
    return parts(budget) | {"average": _AVERAGE}


def _parts_with_glosses(budget: Budget) -> Parts:
    """Return stages that go from strings of chunks, which cannot be learned by heart, to the corpus's sentences."""
    if budget.needs_two_views:  # a pair's difficulty is measured on the pair itself
        return WITH_GLOSSES | {"swapped": "0.15"}
    late = _strength(budget, *_EPOCHS_OF_LATE_CHUNKS)
    end = f"{0.8 + 0.2 * _log_ramp(budget, *_EPOCHS_OF_LATE_CHUNKS):.2g}"
    faded = {"chunked": f"0.8,{0.4 * late:.2g}@{end}", "swapped": f"0.15,{0.05 * late:.2g}@{end}"}
    return WITH_GLOSSES | faded | {"views": "1"}


def _parts_with_swaps(budget: Budget) -> Parts:
    """Return stages that swap phrases, which stops memorising as a second view would, at less cost."""
    share = _strength(budget, *_EPOCHS_OF_SWAPPING)
    long = 1 if budget.needs_two_views else round(_log_ramp(budget, *_EPOCHS_OF_TWO_VIEWS), 1)
    return {
        "swapped": f"{share * _SWAPPED:.2g}@{0.4 - 0.05 * long:.2g},0@{1 - 0.3 * long:.2g}",
        "reversed": _curve_of_reversed_pairs(0.3 * share),
        "views": f"1,2@{1 - 0.4 * long:.2g}" if long else "1",
    }


def _parts_with_subword_dropout(budget: Budget) -> Parts:
    share = _strength(budget, *_EPOCHS_OF_SAMPLING)
    return {
        "reversed": _curve_of_reversed_pairs(0.5 * share),
        "subword_dropout": f"{share * _SUBWORD_DROPOUT:.2g},0@0.75",
        "cutoff": f"{share * _CUTOFF:.2g}",
    }


def _curve_of_reversed_pairs(until: float) -> str:
    return f"0.5@{until:.2g},0@{until:.2g}"


def _strength(budget: Budget, few_epochs: float, many_epochs: float) -> float:
    """Return the factor on the noise, from a tenth to 1: more in a long run, and less on a very large corpus."""
    by_size = math.sqrt(_LARGE_CORPUS / max(budget.sentences, _LARGE_CORPUS))
    return max(_LEAST_STRENGTH, _log_ramp(budget, few_epochs, many_epochs) * by_size)


def _log_ramp(budget: Budget, few_epochs: float, many_epochs: float) -> float:
    """Return 0 up to `few_epochs` and 1 from `many_epochs`, rising with the logarithm of the epochs between."""
    return min(1, math.log(max(1, budget.epochs / few_epochs), many_epochs / few_epochs))
