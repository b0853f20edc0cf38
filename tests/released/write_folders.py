"""Write a synthetic folder of `ccl train`, `export`, `compare` and `clean`, and a list of implausible pairs.

In a checkout of a released commit: PYTHONPATH=tests .venv/bin/python tests/released/write_folders.py NEW_FOLDER
"""

import json
import os
import random
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from fairseq_runs import ccl
from released_runs import (
    CLEAN,
    CLEAN_MODELS,
    COMPARE,
    EXPORTS,
    FOLDERS,
    OWN_PATH,
    STOP,
    TRAIN,
    TUNE,
    WITH_OWN_PATH,
    train_on_noisy_pairs,
)
from translator_runs import write_translator

from ccl_fairseq.data.synthetic import synthetic_pairs


def write_models():
    pairs = synthetic_pairs(64)
    Path("pairs.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in pairs[:60]))
    Path("new.en").write_text("".join(f"{source}\n" for source, _ in pairs[60:]))
    ccl(*TRAIN, "--out", "model")
    Path("t5").mkdir()
    write_translator(Path("t5"), "t5")
    ccl(*TUNE, "--out", "tuned")
    for model, form in EXPORTS:
        ccl("export", model, "--to", form, "--out", f"{model}-{form}")
    for name in ("model", "tuned", *(f"{model}-{form}" for model, form in EXPORTS)):
        ccl("translate", name, "new.en", "--out", f"new.{name}")


def write_noisy_corpus():
    """Each target is its source in capitals and backwards, but every tenth belongs to another source."""
    draw, words = random.Random(0), [first + second for first in "bcdfghjklm" for second in "aeiouy"]
    sources = [" ".join(draw.choices(words, k=10)) for _ in range(420)]
    targets = [sources[(row + 10) % 420 if row % 10 == 0 else row].upper()[::-1] for row in range(420)]
    for lang, lines in (("en", sources), ("xx", targets)):
        Path(f"noisy.{lang}").write_text("".join(f"{line}\n" for line in lines))
        Path(f"noisy-valid.{lang}").write_text("".join(f"{line}\n" for line in lines[1:9]))
    ccl(*shlex.split("prepare text --train noisy --valid noisy-valid -s en -t xx --vocab-size 180 --out noisy-bin"))


def write_noisy_run():
    unbroken = train_on_noisy_pairs(Path.cwd(), "noisy-run", "ccl_fairseq")
    Path("unbroken.json").write_text(json.dumps(unbroken) + "\n")
    (stopped,) = Path("noisy-run").glob(f"checkpoint_*_{STOP}.pt")
    stopped.replace("noisy-run/checkpoint_last.pt")


if __name__ == "__main__":
    del __file__  # or each forked command would import this file, and the plugin with it, before fairseq does
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        write_models()
        ccl(*COMPARE, "baseline,rdrop", "--seeds", 1)
        write_noisy_corpus()
        write_noisy_run()
        ccl(*CLEAN, *CLEAN_MODELS)
    shutil.rmtree("comparison/runs")  # the manual allows it, and they are folders of ccl train
    for pattern in ("report.html", "checkpoint_best.pt", "checkpoint_*_*.pt", "*.log", ".ccl_lock"):  # never read again
        for path in Path().rglob(pattern):
            path.unlink()
    for path in map(Path, WITH_OWN_PATH[FOLDERS]):
        path.write_text(path.read_text().replace(str(Path.cwd()), OWN_PATH))
