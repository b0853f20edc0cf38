"""A run's result file: all that the tables need, and no text of the corpus."""

import json
from pathlib import Path

from ...errors import CCLError
from ...evaluation.runs import Run, read_run
from ...files.atomic import write_text_atomically
from ...files.json_values import read_json_object
from .plan import Result

FORMAT = 1


def read_results(folder: Path) -> dict[str, Result]:
    results = {path.stem: read_json_object(path) for path in sorted(folder.glob("*.json"))}
    for name, result in results.items():
        if result.get("format") != FORMAT:
            raise CCLError(f"{folder / name}.json is not a result of format {FORMAT}; move it away, or upgrade.")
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


def write_pilot(folder: Path, pilot: Result) -> Path:
    """A history to take T_max from. The result file outlives the pilot's own folder."""
    write_text_atomically(path := folder / "pilot.jsonl", "".join(json.dumps(row) + "\n" for row in pilot["history"]))
    return path
