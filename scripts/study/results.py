"""A run's result file: all that the tables need, and no text of the corpus."""

import json
from pathlib import Path
from typing import Any

from plan import Result
from sacrebleu import BLEU

from ccl_fairseq.errors import CCLError
from ccl_fairseq.evaluation.runs.reading import Run, read_run
from ccl_fairseq.evaluation.scores.hypotheses import read_hypotheses
from ccl_fairseq.evaluation.scores.text import Text
from ccl_fairseq.files import read_lines, write_text_atomically

FORMAT = 1
CHECKPOINTS = ("best", "average")  # each translates the test set once


def read_results(folder: Path) -> dict[str, Result]:
    results = {path.stem: json.loads("".join(read_lines(path))) for path in sorted(folder.glob("*.json"))}
    for name, result in results.items():
        if not isinstance(result, dict) or result.get("format") != FORMAT:
            raise CCLError(f"{folder / name}.json is not a result of format {FORMAT}; give another --results.")
    return results


def write_result(folder: Path, name: str, result: Result) -> None:
    """A line for each key."""
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in result.items())
    folder.mkdir(parents=True, exist_ok=True)
    write_text_atomically(folder / f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def training_record(save_folder: Path) -> Result:
    """The CL losses keep every digit, since T_max is read from them."""
    run = read_run(save_folder, save_folder.name)
    history = [
        {key: [round(each, 4) for each in value] if isinstance(value, list) else value for key, value in row.items()}
        for row in run.history
    ]
    for row in history[:-1]:
        del row["settings"]
    return {"validations": run.validations, "history": history}


def as_run(name: str, result: Result) -> Run:
    return Run(name, result["validations"], result["history"])


def sentence_counts(hypotheses: Path, reference: Path, lang: str, compound_split: bool) -> dict[str, Any]:
    """What BLEU needs of each sentence, so that systems can be tested against each other without their text."""
    references = Text(str(reference), lang, list(read_lines(reference)))
    system = Text(str(hypotheses), lang, read_hypotheses(hypotheses, len(references.lines)))
    bleu = BLEU(force=True, effective_order=True, tokenize="none" if compound_split else "13a")
    pairs = zip(
        *(text.compound_split if compound_split else text.natural for text in (system, references)), strict=True
    )
    scores = [bleu.sentence_score(ours, [theirs]) for ours, theirs in pairs]
    return {
        "length": [score.sys_len for score in scores],
        "reference_length": [score.ref_len for score in scores],
        "matches": [[score.counts[order] for score in scores] for order in range(4)],
    }
