"""Time and peak memory of `ccl prepare mustc` as the corpus grows.

Each corpus is synthetic: two-second segments of one ten-minute recording of noise.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from measure import measure_preparation

from ccl_fairseq.data.synthetic import synthetic_pairs

RATE, TALK_SECONDS, CLIP_SECONDS = 16_000, 600, 2


def write_corpus(split: Path, clips: int) -> None:
    for part in ("txt", "wav"):
        (split / part).mkdir(parents=True)
    rng = np.random.default_rng(0)
    soundfile.write(split / "wav" / "talk.wav", rng.integers(-999, 999, TALK_SECONDS * RATE, np.int16), RATE)
    offsets = rng.uniform(0, TALK_SECONDS - CLIP_SECONDS, clips)
    segments = (f"- {{duration: {CLIP_SECONDS}, offset: {offset:.2f}, wav: talk.wav}}\n" for offset in offsets)
    (split / "txt" / "train.yaml").write_text("".join(segments))
    (split / "txt" / "train.xx").write_text("".join(f"{target}\n" for _, target in synthetic_pairs(clips)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[2_000, 20_000], help="each at most 400,000")
    args = parser.parse_args()

    print("| Clips | Hours | Seconds | Peak MB |\n|---|---|---|---|")
    for clips in args.clips:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(Path(folder, "data", "train"), clips)
            seconds, megabytes = measure_preparation("mustc . -t xx --vocab-size 40", Path(folder))
        print(f"| {clips:,} | {clips * CLIP_SECONDS / 3600:.1f} | {seconds:.0f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
