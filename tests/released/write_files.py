"""Write a synthetic file in each format that commit b15b512 stored.

In a checkout of that commit: PYTHONPATH=tests .venv/bin/python tests/released/write_files.py NEW_FOLDER
"""

import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from fairseq_runs import REPOSITORY, ccl, run
from llm_runs import alpaca_records, write_records, write_tiny_model
from PIL import Image
from released_runs import (
    BENCHMARK,
    END,
    FAIRSEQ_RUNS,
    FILES,
    FINETUNE,
    OWN_PATH,
    STOP,
    TRAINER_RUNS,
    TRAINER_STOP,
    WITH_OWN_PATH,
    train_fairseq,
    train_trainer,
)
from speech_runs import sound

from ccl_fairseq.data.synthetic import synthetic_pairs, write_synthetic_corpus

SENTENCES = {"train": 102, "valid": 6, "test": 6}


def write_text_and_images(scratch):
    from transformers import AutoModel, ResNetConfig

    write_synthetic_corpus(Path("corpus"), SENTENCES)
    for seed in range(3):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(scratch / f"{seed}.png")
    for split, count in SENTENCES.items():
        Path(f"corpus/{split}.images").write_text("".join(f"{line % 3}.png\n" for line in range(count)))
    splits = [f"--{split}=corpus/{split}" for split in SENTENCES]
    ccl("prepare", "text", *splits, *shlex.split("-s en -t xx --vocab-size 120 --cipher-keys 1 --out bin"))
    config = ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic")
    AutoModel.from_config(config).save_pretrained("vision")
    Path("vision/preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    ccl("features", scratch, *shlex.split("--model vision --regions 4 --flip --out features.h5"))
    shutil.rmtree("vision")


def write_speech(scratch):
    import soundfile

    soundfile.write(scratch / "talk.wav", sound(4), 16_000)
    pairs = iter(synthetic_pairs(40))
    for split, count in (("train", 36), ("valid", 4)):
        rows = (f"talk.wav\t{row / 10}\t{0.1 + row % 4 / 50}\t{next(pairs)[1]}\n" for row in range(count))
        (scratch / split).write_text("audio\toffset\tduration\ttgt_text\n" + "".join(rows))
    tables = ["--train", scratch / "train", "--valid", scratch / "valid"]
    ccl("prepare", "speech", *tables, *shlex.split("--vocab-size 40 --workers 1 --out speech"))


def write_fairseq_runs(scratch):
    unbroken = {name: train_fairseq(name, Path.cwd(), scratch / name, END, "ccl_fairseq") for name in FAIRSEQ_RUNS}
    for name in FAIRSEQ_RUNS:
        train_fairseq(name, Path.cwd(), f"runs/{name}", STOP, "ccl_fairseq")
        Path(f"runs/{name}/checkpoint_best.pt").unlink()
    ccl("difficulty", "runs/text", "--split", "test")
    return unbroken


def write_trainer_runs(scratch):
    saving = {"save_strategy": "steps", "save_steps": TRAINER_STOP}
    unbroken = {name: train_trainer(name, scratch / name, **saving) for name in TRAINER_RUNS}
    train_trainer("substitution", Path("trainer"), **saving)
    shutil.rmtree("trainer/checkpoint-8")
    return unbroken


def write_tuned_folder_and_benchmark():
    write_tiny_model(Path("base"))
    write_records(Path("records.jsonl"), alpaca_records(20))
    ccl(*FINETUNE, "--max_steps", 2)
    for name, file, record in (
        ("gsm8k", "test.jsonl", {"question": "Two and two?", "answer": "#### 4"}),
        ("alpaca_eval", "outputs.json", {"instruction": "Greet."}),
    ):
        Path("benchmarks", name).mkdir(parents=True)
        write_records(Path("benchmarks", name, file), [record])
    ccl(*BENCHMARK, "gsm8k")


def write_study_result():
    sys.path.append(str(REPOSITORY / "scripts" / "study"))
    from results import FORMAT, sentence_counts, training_record, write_result

    flags = shlex.split("bin --user-dir ccl_fairseq --path runs/text/checkpoint_last.pt --max-len-b 5 --cpu")
    log = run("generate", *flags, "--post-process", "sentencepiece", cwd=Path.cwd()).ok().log
    Path("test.txt").write_text("".join(f"{line}\n" for line in log.splitlines() if line.startswith("D-")))
    test = {"best": {"counts": sentence_counts(Path("test.txt"), Path("corpus/test.xx"), "xx", False)}}
    write_result(Path("study"), "rdrop_seed-1", {"format": FORMAT, **training_record(Path("runs/text")), "test": test})


if __name__ == "__main__":
    del __file__  # or each forked command would import this file, and the plugin with it, before fairseq does
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        write_text_and_images(Path(folder))
        write_speech(Path(folder))
        unbroken = {**write_fairseq_runs(Path(folder)), **write_trainer_runs(Path(folder))}
    write_tuned_folder_and_benchmark()
    write_study_result()
    for path in map(Path, WITH_OWN_PATH[FILES]):
        path.write_text(path.read_text().replace(str(Path.cwd()), OWN_PATH))
    Path("unbroken.json").write_text(json.dumps(unbroken) + "\n")
