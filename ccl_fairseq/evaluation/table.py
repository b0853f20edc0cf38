"""Scores as a table for people, and as records for programs."""

from typing import Any

from tabulate import tabulate

from .measures import Measure
from .score import Scores


def as_table(scores: Scores) -> str:
    rows = [
        # A name with a line feed or an escape code in it must not break the table.
        [name if name.isprintable() else repr(name)]
        + [_cell(column.measures[index], column.measures[0]) for column in scores.columns]
        for index, name in enumerate(scores.systems)
    ]
    headers = ["System", *(column.label for column in scores.columns)]
    lines = [tabulate(rows, headers, disable_numparse=True), "", f"{scores.sentences:,} sentences."]
    lines += [f"{column.label}: {column.signature}" for column in scores.columns]
    if len(rows) > 1:
        lines.append("± is a 95% confidence interval. Paired bootstrap against the first: † p < 0.05, ‡ p < 0.01.")
    return "\n".join(lines)


def _cell(measure: Measure, first: Measure) -> str:
    cell = f"{measure.score:.2f}{measure.mark}"
    if measure.ci is not None:
        cell += f" ± {measure.ci:.2f}"
    if measure.p is not None:
        # The paper marks only gains, so a marked loss must not pass for one.
        cell += f" (p = {measure.p:.3f}{', worse' if measure.mark and measure.score < first.score else ''})"
    return cell


def as_records(scores: Scores) -> list[dict[str, Any]]:
    records = []
    for index, name in enumerate(scores.systems):
        record: dict[str, Any] = {"system": name, "sentences": scores.sentences}
        for key, label, signature, measures in scores.columns:
            measure = measures[index]
            record |= {key: measure.score, f"{key}_label": label, f"{key}_signature": signature}
            if len(scores.systems) > 1:
                record |= {f"{key}_ci": measure.ci, f"{key}_p": measure.p, f"{key}_mark": measure.mark}
        records.append({**record, "notes": scores.notes[index]})
    return records
