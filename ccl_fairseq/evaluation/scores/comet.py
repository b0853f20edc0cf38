"""Installing and running COMET in an environment of its own, since it needs transformers 4 and numpy 1."""

import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from ...errors import CCLError
from ..options import DEFAULT_COMET

logger = logging.getLogger(__name__)

_REQUIREMENTS = ["unbabel-comet==2.2.7", "setuptools<81"]  # it imports pkg_resources, and does not say so
_WORKER = Path(__file__).with_name("comet_worker.py")


def _install_torch(pip_install: list[str], chosen: str | None) -> str:
    """Install the chosen torch, or else the build in use here, and return the requirement that was met."""
    own = f"torch=={version('torch')}"
    untagged, _, tag = own.partition("+")
    if subprocess.run([*pip_install, chosen or own]).returncode == 0:
        return chosen or own
    if chosen is None and tag == "cpu":
        logger.warning("pip cannot install %s, so COMET gets %s, which is larger and runs on a CPU too.", own, untagged)
        return _install_torch(pip_install, untagged)
    if chosen is None and tag:
        raise CCLError(
            f"pip could not install {own}, the build in use here. Set PIP_EXTRA_INDEX_URL to the index that it came "
            f"from, or accept another build with --torch {untagged}"
        )
    raise CCLError(f"pip could not install {chosen or own}; its message is above.")


def environment() -> Path:
    """Return the folder of COMET's environment."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CCL_COMET_ENV") or cache / "ccl-fairseq" / "comet").absolute()


def install_comet(torch: str | None = None) -> Path:
    """Build or complete COMET's environment, and return its folder. `torch` is a requirement for pip."""
    folder = environment()
    if not (folder / "bin" / "python").exists() and folder.exists() and any(folder.iterdir()):
        raise CCLError(f"{folder} holds other files and no Python environment; set CCL_COMET_ENV to a new folder.")
    if any(folder.glob("lib/python3.1[3-9]*")):
        raise CCLError(f"{folder} has a Python that is too new for COMET; remove that folder, and run this again.")
    if not (folder / "bin" / "pip").exists():
        _create_environment(folder)
    pip = [str(folder / "bin" / "python"), "-m", "pip", "install"]
    if subprocess.run([*pip, _install_torch(pip, torch), *_REQUIREMENTS]).returncode:
        raise CCLError(f"pip could not install COMET into {folder}; its message is above.")
    return folder


def _create_environment(folder: Path) -> None:
    """Make a virtual environment of Python 3.12 or earlier, since numpy 1 has no wheel for a later one."""
    pythons = [sys.executable] if sys.version_info < (3, 13) else ["python3.12", "python3.11", "python3.10"]
    if not any(subprocess.run([each, "-m", "venv", folder]).returncode == 0 for each in filter(shutil.which, pythons)):
        raise CCLError(
            "COMET needs Python 3.10 to 3.12 with its venv module. Put python3.12 on the PATH, or run: "
            f"conda create --prefix {shlex.quote(str(folder))} python=3.12 pip; and then run ccl install-comet again."
        )


def comet_scores(
    model: str, sources: list[str], references: list[str], systems: list[list[str]]
) -> tuple[str, list[list[float]]]:
    """Return the signature, and each system's score for each sentence, times 100 as in the paper."""
    checkpoint = _local_checkpoint(model)
    python = environment() / "bin" / "python"
    if not python.exists():
        raise CCLError(f"COMET runs in an environment of its own, and {environment()} has none; run: ccl install-comet")
    # Each is scored once: that is faster, and equal translations get equal scores whatever their batches.
    rows = [list(zip(sources, system, references, strict=True)) for system in systems]
    triples = list(dict.fromkeys(triple for system in rows for triple in system))
    with tempfile.TemporaryDirectory() as scratch:
        request, reply = Path(scratch, "request.json"), Path(scratch, "reply.json")
        request.write_text(json.dumps({"model": model, "checkpoint": checkpoint, "triples": triples}))
        # -I keeps this package and PYTHONPATH out of that environment. Standard output is for our own result.
        subprocess.run([python, "-I", _WORKER, request, reply], stdout=sys.__stderr__)
        if not reply.exists():
            raise CCLError("COMET stopped before it had scored everything; its message, if any, is above.")
        result = json.loads(reply.read_text())
    if "error" in result:
        raise CCLError(result["error"])
    scores = dict(zip(triples, result["scores"], strict=True))
    signature = f"model:{model}|scale:x100|unbabel-comet:{result['version']}"
    return signature, [[100 * scores[triple] for triple in system] for system in rows]


def _local_checkpoint(model: str) -> str | None:
    """Return the checkpoint of a model on disk, or None for a name on the Hugging Face hub."""
    path = Path(model).absolute()
    if not path.exists() and model.count("/") == 1 and path.suffix != ".ckpt" and model[0] not in "./":
        return None
    if path.is_dir():
        path = path / "checkpoints" / "model.ckpt"
    if not path.is_file() or not (path.parent.parent / "hparams.yaml").is_file():
        raise CCLError(
            f"{model} is no COMET model; give a hub name such as {DEFAULT_COMET}, "
            "or a folder that holds hparams.yaml and checkpoints/model.ckpt."
        )
    return str(path)
