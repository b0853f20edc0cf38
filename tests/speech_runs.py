"""A toy speech corpus, and the flags that train toy models on it."""

import csv
import io
import shlex

import numpy as np
import soundfile
from fairseq_runs import ANY_TINY

from ccl_fairseq.data.synthetic import synthetic_pairs

RATE = 16_000
CLIPS = {"train": 36, "train_more": 12, "dev": 5, "tst-COMMON": 9}
EPOCH = 5  # updates

_SPEECH = [
    *ANY_TINY,
    *shlex.split("--config-yaml config_st.yaml --train-subset train_st --valid-subset dev_st --batch-size 8"),
]
S2T = _SPEECH + shlex.split("--arch s2t_transformer_s --encoder-embed-dim 16 --conv-channels 16")
OWN = _SPEECH + shlex.split("--arch ccl_speech_transformer --encoder-embed-dim 16")
CONFORMER = S2T + shlex.split("--arch s2t_conformer --attn-type espnet --pos-enc-type rel_pos")
SPEECHUT_SIZES = shlex.split(
    "--embed-dim 16 --conv-dim 8 --conv-pos 4 --conv-pos-groups 2 "
    "--unit-layers 1 --unit-ffn-embed-dim 16 --unit-attention-heads 2"
)
SPEECHUT = _SPEECH + SPEECHUT_SIZES + shlex.split("--arch speechut_st --max-source-positions 50000 --apply-mask")
FRAMEMASK = ["--task", "ccl_speech_to_text", "--criterion", "ccl_framemask"]
RDROP = ["--task", "ccl_speech_to_text", "--criterion", "ccl_rdrop"]
DECODE = shlex.split(
    "--task speech_to_text --config-yaml config_st.yaml --gen-subset tst-COMMON_st --max-len-b 5 --cpu"
)


def sound(seconds, rate=RATE):
    """Return a rising tone, the same at any rate, so that every moment of it differs from the others."""
    time = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * (200 + 40 * time) * time)).astype(np.float32)


def write_mustc(root):
    """Write a toy MuST-C corpus, in which each split is one talk, cut into clips of unequal lengths."""
    rng, pairs = np.random.default_rng(0), iter(synthetic_pairs(sum(CLIPS.values())))
    for split, count in CLIPS.items():
        folder = root / "en-de" / "data" / split
        for part in ("txt", "wav"):
            (folder / part).mkdir(parents=True)
        soundfile.write(folder / "wav" / "ted_1.wav", sound(count) + rng.normal(0, 0.02, count * RATE), RATE)
        segment = "- {{duration: {:.2f}, offset: {}, speaker_id: spk.1, wav: ted_1.wav}}\n"
        segments = "".join(segment.format(rng.uniform(0.3, 1), start) for start in range(count))
        (folder / "txt" / f"{split}.yaml").write_text(segments)
        for lang, lines in zip(("en", "de"), zip(*(next(pairs) for _ in range(count)), strict=True), strict=True):
            (folder / "txt" / f"{split}.{lang}").write_text("".join(f"{line}\n" for line in lines))
    return root


def manifest(folder, split):
    """Return the rows of a split's table in a prepared speech folder."""
    with (folder / f"{split}_st.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def stored(folder, split):
    """Return the arrays that a prepared folder holds for a split."""
    places = (row["audio"].split(":") for row in manifest(folder, split))
    return [np.load(io.BytesIO((folder / name).read_bytes()[int(at) :][: int(size)])) for name, at, size in places]
