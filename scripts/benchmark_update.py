"""Time and peak memory of whole updates through stock fairseq-train, as ratios to the first arm.

Each arm trains Transformer-Tiny, or for speech s2t_transformer_s, on the same data in a process of its own. The arms
take turns over several rounds, so that a change in the machine's load falls on all of them.
"""

import argparse
import shlex
import statistics
from pathlib import Path

from measure import S2T, TINY, measure_training

WITH_IMAGES = "--task ccl_multimodal_translation --arch multimodal_transformer_tiny"
TEXT_ARMS = {
    "fairseq-rdrop": "--criterion label_smoothed_cross_entropy_with_rdrop --rdrop-alpha 5",
    "ccl_rdrop": "--task ccl_translation --criterion ccl_rdrop --ccl-duration 100000",
    "plain-loss": "--task ccl_translation --criterion ccl_rdrop --ccl-duration 100000 --ccl-plain-loss",
    "single-view": "--criterion label_smoothed_cross_entropy",
    "ccl_cipherdaug": "--task ccl_translation --criterion ccl_cipherdaug --ccl-duration 100000",
}
SPEECH_ARMS = {
    "speech-single-view": "--criterion label_smoothed_cross_entropy",
    "ccl_framemask": "--task ccl_speech_to_text --criterion ccl_framemask --ccl-duration 100000",
    "speech-plain-loss": "--task ccl_speech_to_text --criterion ccl_framemask --ccl-duration 100000 --ccl-plain-loss",
}
IMAGE_ARMS = {
    "images-single-view": f"{WITH_IMAGES} --criterion label_smoothed_cross_entropy",
    "images-ccl_rdrop": f"{WITH_IMAGES} --criterion ccl_rdrop --ccl-duration 100000",
}
ARMS = {
    arm: f"{model} {flags}"
    for model, arms in ((TINY, TEXT_ARMS | IMAGE_ARMS), (S2T, SPEECH_ARMS))
    for arm, flags in arms.items()
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a prepared folder, such as examples/multi30k/prepare.sh writes")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(TEXT_ARMS)[:-1], help="they must suit the data")
    parser.add_argument("--image-features", help="for the arms with images")
    parser.add_argument("--updates", type=int, default=5, help="timed in each round, after one to warm up")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    if IMAGE_ARMS.keys() & args.arms and not args.image_features:
        parser.error("the arms with images need --image-features")

    seconds: dict[str, list[float]] = {arm: [] for arm in args.arms}
    peaks = dict.fromkeys(args.arms, 0.0)
    for _ in range(args.rounds):
        for arm in args.arms:
            flags = ARMS[arm]
            if arm in IMAGE_ARMS:
                flags += f" --image-features {shlex.quote(args.image_features)}"
            # The update after the timed ones also holds the run's closing probe.
            run = measure_training(args.data, f"{flags} --max-update {args.updates + 2}", args.threads)
            seconds[arm].append(statistics.mean(run.update_seconds[1:-1]))
            peaks[arm] = max(peaks[arm], run.peak_megabytes)

    reference = args.arms[0]
    print("| Arm | Seconds an update, by round | Relative speed | Peak MB | Relative memory |")
    print("|---|---|---|---|---|")
    for arm in args.arms:
        rounds = ", ".join(f"{value:.2f}" for value in seconds[arm])
        speed, memory = sum(seconds[reference]) / sum(seconds[arm]), peaks[arm] / peaks[reference]
        print(f"| {arm} | {rounds} | {speed:.2f} | {peaks[arm]:,.0f} | {memory:.2f} |")


if __name__ == "__main__":
    main()
