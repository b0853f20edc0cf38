"""Give clips synthetic transcripts, with a letter for each kind of sound: python sounds.py MODEL TABLE NEW_TABLE.

The kinds are clusters of the states half-way up a Whisper model's encoder. It need not know the language.
"""

import sys
from itertools import groupby
from pathlib import Path

import soundfile
import torch
from scipy.cluster.vq import kmeans2, vq
from torch.nn.functional import avg_pool1d, gelu, normalize
from tqdm import tqdm
from transformers import WhisperFeatureExtractor, WhisperModel

from ccl_fairseq.files.atomic import write_text_atomically

KINDS, FIRST_LETTER = 64, 0x4E00  # Chinese characters, since they have no case
STEPS_IN_A_SOUND = 3  # of 20 ms. CTC needs fewer labels than the new model has steps, which take 40 ms
MOST_CLUSTERED = 40_000

name, table, new_table = sys.argv[1], *map(Path, sys.argv[2:])
encoder, extractor = WhisperModel.from_pretrained(name).encoder, WhisperFeatureExtractor.from_pretrained(name)


@torch.no_grad()
def sounds_in(clip: str) -> torch.Tensor:
    """Return a row for each sound. The encoder's own forward pass would need the clip padded to 30 seconds."""
    signal, rate = soundfile.read(clip, dtype="float32")
    frames = extractor(signal, sampling_rate=rate, padding="longest", return_tensors="pt").input_features
    states = gelu(encoder.conv2(gelu(encoder.conv1(frames)))).mT
    states = states + encoder.embed_positions.weight[: states.shape[1]]
    for layer in encoder.layers[: len(encoder.layers) // 2]:
        states = layer(states, None)
    sounds = avg_pool1d(states[0].T, STEPS_IN_A_SOUND).T
    return normalize((sounds - sounds.mean(0)) / sounds.std(0))  # which takes out much of the speaker


header, *rows = table.read_text(encoding="utf-8").splitlines()
clips = [sounds_in(row.split("\t")[0]) for row in tqdm(rows, unit=" clips", disable=None)]
every = torch.cat(clips)
centres, _ = kmeans2(every[:: 1 + len(every) // MOST_CLUSTERED].numpy(), KINDS, iter=20, minit="points", seed=0)
transcripts = ("".join(chr(FIRST_LETTER + kind) for kind, _ in groupby(vq(each.numpy(), centres)[0])) for each in clips)
lines = zip([header, *rows], ["src_text", *transcripts], strict=True)
write_text_atomically(new_table, "".join(f"{row}\t{transcript}\n" for row, transcript in lines))
