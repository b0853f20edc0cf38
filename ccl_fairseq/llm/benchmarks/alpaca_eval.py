"""The file that AlpacaEval's judge takes, and the verdicts that it gives back."""

import hashlib
import json
import shlex
from pathlib import Path
from statistics import fmean
from typing import Any

from ...errors import CCLError
from ...files.json_values import as_text, read_json_values
from ...files.numerals import as_number

OUTPUTS = "alpaca_eval_outputs.json"
# AlpacaEval 1, which open-instruct runs.
JUDGE, REFERENCE = "alpaca_eval_gpt4", "text_davinci_003"


def outputs_for_judge(model: str, records: list[dict[str, Any]]) -> str:
    """Return the model's answers as the JSON that the judge takes."""
    answers = [(record["item"]["instruction"], record["outputs"][0]) for record in records]
    # The judge skips a name that its leaderboard already has, so other answers must have another name.
    generator = f"{Path(model).name}-{hashlib.sha256(json.dumps(answers).encode()).hexdigest()[:8]}"
    outputs = [{"instruction": asked, "output": answer.strip(), "generator": generator} for asked, answer in answers]
    return json.dumps(outputs, indent=2) + "\n"


def judge_shell_lines(model: str, out: Path) -> str:
    verdicts = out / JUDGE / "annotations.json"
    judge = ["alpaca_eval", "--model_outputs", str(out / OUTPUTS), "--annotators_config", JUDGE]
    read_back = ["ccl", "benchmark", model, "--out", str(out), "--judged", str(verdicts)]
    return f"  IS_ALPACA_EVAL_2=False {shlex.join(judge)}\n  {shlex.join(read_back)}"


def read_judgement(path: Path, out: Path) -> tuple[float, dict[str, Any]]:
    """Return the win rate in the judge's annotations, and who judged how many answers against which reference."""
    if path.suffix == ".csv":
        raise CCLError(f"{path} does not say which answers were judged; give the annotations.json beside it.")
    ours = {
        _instruction_and_answer(each, "output") for each in read_json_values(out / OUTPUTS) if isinstance(each, dict)
    }
    annotations = list(read_json_values(path))
    for number, each in enumerate(annotations, 1):
        if not isinstance(each, dict) or _instruction_and_answer(each, "output_2") not in ours:
            raise CCLError(f"{path}, item {number}, judges an answer that is not in {out / OUTPUTS}.")
    # 1 is the reference's win and 2 ours. A draw is 1.5, or 0 in older files. Anything else is a failed verdict.
    preferences = [value for each in annotations if (value := as_number(as_text(each.get("preference")))) is not None]
    wins = [value - 1 if value else 0.5 for value in preferences if value == 0 or 1 <= value <= 2]
    if not wins:
        raise CCLError(f"{path} has no 'preference' from 1 to 2; the judge gave no verdict.")
    return 100 * fmean(wins), {
        "judge": annotations[0].get("annotator", "an unnamed judge"),
        "reference": annotations[0].get("generator_1", "an unnamed reference"),
        "judged": len(annotations),
        "verdicts": len(wins),
    }


def describe_judgement(judgement: dict[str, Any]) -> str:
    text = "{verdicts:,} verdicts on {judged:,} answers, by {judge} against {reference}.".format_map(judgement)
    if (judgement["judge"], judgement["reference"]) != (JUDGE, REFERENCE):
        text += f" That is not comparable with AlpacaEval 1, which is {JUDGE} against {REFERENCE}."
    return text


def _instruction_and_answer(item: dict[str, Any], answer_key: str) -> tuple[str | None, str | None]:
    return as_text(item.get("instruction")), as_text(item.get(answer_key))
