"""Speaks the synthetic corpus with espeak-ng, in MuST-C's layout. Usage: synthesize.py ROOT

tst-SHUFFLED has tst-COMMON's translations and its clips, in another order.
"""

import io
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import yaml

from ccl_fairseq.data.synthetic import SOURCE_LANG, TARGET_LANG, synthetic_pairs
from ccl_fairseq.files.atomic import atomic_folder

SPLITS = {"train": 3_000, "dev": 100, "tst-COMMON": 200}
VOICES = ["en-us", "en-us+f3", "en-gb", "en-gb+f2"]
SENTENCES_A_TALK = 100


def speak_talk(sentences: list[str], path: Path, rng: random.Random) -> list[dict[str, Any]]:
    """Write one long recording, and return its segments."""
    segments, clips, start = [], [], 0
    for sentence in sentences:
        voice, speed, pitch = rng.choice(VOICES), rng.randint(160, 200), rng.randint(35, 65)
        command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(speed), "-p", str(pitch), sentence]
        wav = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        clip, rate = soundfile.read(io.BytesIO(wav), dtype="int16")
        segments.append({"wav": path.name, "offset": start / rate, "duration": len(clip) / rate, "speaker_id": voice})
        clips.append(clip)
        start += len(clip)
    soundfile.write(path, np.concatenate(clips), rate)
    return segments


def write_text(folder: Path, segments: list[dict[str, Any]], pairs: list[tuple[str, str]]) -> None:
    (folder / "txt").mkdir(parents=True)
    (folder / "txt" / f"{folder.name}.yaml").write_text(yaml.safe_dump(segments))
    for lang, lines in zip((SOURCE_LANG, TARGET_LANG), zip(*pairs, strict=True), strict=True):
        (folder / "txt" / f"{folder.name}.{lang}").write_text("".join(f"{line}\n" for line in lines))


def main() -> None:
    out = Path(sys.argv[1], f"{SOURCE_LANG}-{TARGET_LANG}", "data")
    if out.exists():
        return
    rng, remaining = random.Random(0), iter(synthetic_pairs(sum(SPLITS.values())))
    with atomic_folder(out) as data:
        for split, count in SPLITS.items():
            (data / split / "wav").mkdir(parents=True)
            pairs, segments = [next(remaining) for _ in range(count)], []
            for first in range(0, count, SENTENCES_A_TALK):
                sentences = [source for source, _ in pairs[first : first + SENTENCES_A_TALK]]
                segments += speak_talk(sentences, data / split / "wav" / f"talk_{first}.wav", rng)
            write_text(data / split, segments, pairs)
        # The sentences are in random order already, and after a rotation none keeps its own clip.
        write_text(data / "tst-SHUFFLED", segments[1:] + segments[:1], pairs)
        (data / "tst-SHUFFLED" / "wav").symlink_to(Path("..", split, "wav"))


if __name__ == "__main__":
    main()
