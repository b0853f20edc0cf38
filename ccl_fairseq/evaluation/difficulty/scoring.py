"""`ccl difficulty`: each sentence's losses under a trained model, whichever host it comes from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ...core.curriculum import mean_cl_of_run
from ...core.loss import ROUNDING_CL, SentenceLosses
from ...data.difficulty_file import read_numbers
from ...errors import CCLError
from ..scores.text import listed
from .table import write_table


class Sentences(NamedTuple):
    """A split, ready to be scored."""

    lines: Sequence[int]  # each one's place in the user's own file, from 1
    lines_in_file: int
    columns: dict[str, Sequence[Any]]  # lengths and texts
    score: Callable[[int], Iterable[tuple[Tensor, SentenceLosses]]]  # under one draw of the views
    curriculum: dict[str, Any] | None  # the saved state of a run that trained on exactly these
    notes: Sequence[str] = ()


def write_difficulties(sentences: Sentences, draws: int, own_columns: Mapping[str, Path], out: Path) -> list[str]:
    """Gives what a reader of the table should know."""
    rows = [line - 1 for line in sentences.lines]
    own = {
        name: read_numbers(path, sentences.lines_in_file, "the split's own file", signed=True)[rows].tolist()
        for name, path in own_columns.items()
    }
    cl, nll, tokens = _mean_losses(sentences, draws)
    if not (cl > ROUNDING_CL * tokens).any():
        raise CCLError("No sentence has a CL loss, since the model's two views are the same; try another --criterion.")
    losses = {"cl": cl, "cl_per_token": cl / tokens}
    if (state := sentences.curriculum) is not None:
        losses["run_mean_cl"] = mean_cl_of_run(state) * (tokens if state["plan"]["reduction"] == "mean" else 1)
    losses |= {"nll_per_token": nll / tokens, "tokens": tokens}
    columns = {name: values.tolist() for name, values in losses.items()}
    write_table(out, {"line": sentences.lines, **columns, **own, **sentences.columns})
    if unscored := [sentences.lines[row] for row in (~cl.isfinite()).nonzero()[:, 0].tolist()]:
        return [f"{len(unscored):,} sentences have no score, as when too long for the model (line {listed(unscored)})."]
    return []


def _mean_losses(sentences: Sentences, draws: int) -> Tensor:
    """CL, NLL and tokens, by sentence. One that no batch holds has NaN."""
    totals, counts = torch.zeros(3, len(sentences.lines), dtype=torch.float64), torch.zeros(len(sentences.lines))
    with tqdm(total=draws * len(counts), unit=" sentences", disable=None, leave=False) as progress:
        for draw in range(draws):
            for ids, losses in sentences.score(draw):
                totals[:, ids.cpu()] += torch.stack([losses.cl, losses.nll, losses.tokens]).cpu()
                counts[ids.cpu()] += 1
                progress.update(len(ids))
    return totals / counts
