"""Time and peak memory of whole updates through stock fairseq-train, as ratios to the first arm.

Each arm trains the same model on the same data, in a process of its own. For speech that is s2t_transformer_s. The
arms take turns over several rounds, so that a change in the machine's load falls on all of them.
"""

import argparse
import shlex
import statistics
from pathlib import Path

from measure import IWSLT, S2T, TINY, hardware, measure_training

MODELS = {"tiny": TINY, "iwslt": IWSLT}
RDROP = "--task ccl_translation --criterion ccl_rdrop --ccl-duration 100000"
WITH_IMAGES = "--task ccl_multimodal_translation --arch multimodal_transformer_tiny"
TEXT_ARMS = {
    "fairseq-rdrop": "--criterion label_smoothed_cross_entropy_with_rdrop --rdrop-alpha 5",
    "ccl_rdrop": RDROP,
    "single-view": "--criterion label_smoothed_cross_entropy",
    "torch-kernel": f"{RDROP} --ccl-kernel torch",
    "triton-kernel": f"{RDROP} --ccl-kernel triton",
    "captured": f"{RDROP} --ccl-capture",
    "stock-layers": f"{RDROP} --ccl-stock-layers",
    "plain-loss": f"{RDROP} --ccl-plain-loss",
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
ARMS = TEXT_ARMS | IMAGE_ARMS | SPEECH_ARMS
PRECISIONS = ("fp32", "bf16", "fp16", "amp")


def arm_name(text: str) -> str:
    name, _, precision = text.partition(":")
    if name not in ARMS or precision not in ("", *PRECISIONS):
        raise argparse.ArgumentTypeError(f"{text} is not an arm; --help lists them")
    return text


def training_flags(name: str, args: argparse.Namespace) -> str:
    flags = f"{S2T if name in SPEECH_ARMS else MODELS[args.model]} {ARMS[name]} --max-update {args.updates + 2}"
    flags += f" --max-tokens {args.max_tokens}" if args.max_tokens else ""
    return flags + (f" --image-features {shlex.quote(args.image_features)}" if name in IMAGE_ARMS else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a prepared folder, such as examples/multi30k/prepare.sh writes")
    arms_help = f"{', '.join(ARMS)}; they must suit the data. ARM:bf16 gives one a precision of its own"
    parser.add_argument("--arms", nargs="+", type=arm_name, default=list(TEXT_ARMS)[:3], help=arms_help)
    parser.add_argument("--max-tokens", type=int, help="in place of the model's own")
    parser.add_argument("--image-features", help="for the arms with images")
    parser.add_argument("--updates", type=int, default=5, help="timed in each round, after one to warm up")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--model", choices=MODELS, default="tiny", help="for text")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp32")
    args = parser.parse_args()
    if any(arm.partition(":")[0] in IMAGE_ARMS for arm in args.arms) and not args.image_features:
        parser.error("the arms with images need --image-features")

    seconds: dict[str, list[float]] = {arm: [] for arm in args.arms}
    peaks = dict.fromkeys(args.arms, 0.0)
    for _ in range(args.rounds):
        for arm in args.arms:
            name, _, precision = arm.partition(":")
            flags = training_flags(name, args)
            # The update after the timed ones also holds the run's closing probe.
            run = measure_training(args.data, flags, args.threads, args.device, precision or args.precision)
            seconds[arm].append(statistics.mean(run.update_seconds[-1 - args.updates : -1]))
            peaks[arm] = max(peaks[arm], run.peak_megabytes)

    reference = args.arms[0]
    print(f"On {hardware(args.device)}:\n")
    print("| Arm | Seconds an update, by round | Relative speed | Peak MB | Relative memory |")
    print("|---|---|---|---|---|")
    for arm in args.arms:
        rounds = ", ".join(f"{value:.3g}" for value in seconds[arm])
        speed, memory = sum(seconds[reference]) / sum(seconds[arm]), peaks[arm] / peaks[reference]
        print(f"| {arm} | {rounds} | {speed:.2f} | {peaks[arm]:,.0f} | {memory:.2f} |")


if __name__ == "__main__":
    main()
