"""From a corpus's splits to a folder that stock speech_to_text reads."""

import itertools
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tqdm import tqdm

from ...errors import CCLError
from ...files import atomic_folder
from ...limits import MAX_CLIP_SECONDS
from ..folder import FILTERED_LINES, KEPT_LINES, check_destination, write_manifest
from .audio import clip_seconds
from .clip import Clip, Split
from .config import write_config
from .extraction import Extracted, Extractor
from .features import SAMPLE_RATE, frames_in, has_torchaudio
from .options import SpeechOptions
from .vocabulary import write_vocabulary

# A zip file's index is held in memory while it is written, so each takes only so many.
_CLIPS_A_ZIP = 10_000
_FAULTS_SHOWN = 20


@dataclass
class SplitReport:
    lines: int = 0
    kept: int = 0
    filtered: dict[str, int] = field(default_factory=dict)
    seconds: float = 0
    characters: int = 0
    longest: int = 0  # frames, or for waveforms samples
    padded: int = 0
    untranslated: int = 0
    transcribed: int = 0


def prepare_speech(splits: dict[str, Split], out: Path, options: SpeechOptions) -> dict[str, SplitReport]:
    """Only splits whose name starts with `train` are filtered, as only those can be trained on."""
    options.check()
    check_destination(out, options.overwrite)
    if ":" in str(out.resolve()):
        raise CCLError(f"fairseq cannot read audio from a path with a colon, as {out.resolve()} has; change --out.")
    reports = _survey(splits, options)
    training = [name for name in splits if _is_training(name)]

    with atomic_folder(out) as folder, closing(Extractor(options.waveforms, options.workers)) as extractor:
        characters = sum(reports[name].characters for name in training)
        write_vocabulary(folder, [splits[name] for name in training], characters, options)
        write_config(folder, out, options.waveforms)
        (folder / FILTERED_LINES).write_text("split\trow\treason\n")
        for name, split in splits.items():
            clips = _filter(split(), name, folder, options) if name in training else split()
            extracted = tqdm(
                extractor.extract(clips), f"Writing {name}", reports[name].kept, unit=" clips", mininterval=1
            )
            _write_split(extracted, folder, f"{name}_st", reports[name])
        summary = {name: asdict(report) for name, report in reports.items()}
        settings = {"waveforms": options.waveforms, "max_frames": options.max_frames, "torchaudio": has_torchaudio()}
        write_manifest(folder, {**settings, "splits": summary})
    return reports


def _is_training(name: str) -> bool:
    return name.startswith("train")


def _reason_to_filter(clip: Clip, options: SpeechOptions) -> str | None:
    return options.reason_to_filter(frames_in(round(clip_seconds(clip) * SAMPLE_RATE)), clip.translation)


def _survey(splits: dict[str, Split], options: SpeechOptions) -> dict[str, SplitReport]:
    """Read every table and header first, so that faults show together and before the long part."""
    reports = {name: SplitReport() for name in splits}
    faults: list[CCLError] = []
    faulty = 0
    for name, report in reports.items():
        if re.search("[,:\t]", name):
            raise CCLError(f"fairseq cannot read a split with a comma or a colon in its name; rename {name}.")
        for clip in tqdm(splits[name](), f"Checking {name}", unit=" clips", mininterval=1, delay=1):
            report.lines += 1
            try:
                reason = _reason_to_filter(clip, options)
                if not (reason and _is_training(name)) and clip_seconds(clip) > MAX_CLIP_SECONDS:
                    raise CCLError(f"{clip.place} lasts over {MAX_CLIP_SECONDS:,} s, the limit; give it in segments.")
            except CCLError as fault:
                faulty += 1
                faults += [fault][: _FAULTS_SHOWN - len(faults)]
                continue
            if reason and _is_training(name):
                report.filtered[reason] = report.filtered.get(reason, 0) + 1
            else:
                report.kept += 1
                report.seconds += clip_seconds(clip)
                report.characters += len(clip.translation)
                report.untranslated += not clip.translation
                report.transcribed += bool(clip.transcript)
    if faulty > 1:
        print(*faults[1:], sep="\n", file=sys.stderr)
        raise CCLError(f"{faults[0]} In all, {faulty:,} clips cannot be read; {len(faults) - 1} more are named above.")
    if faults:
        raise faults[0]
    for name, report in reports.items():
        if not report.kept:
            raise CCLError(f"No clip is left in {name}: {'; '.join(report.filtered) or 'it is empty'}.")
    return reports


def _filter(clips: Iterator[Clip], name: str, folder: Path, options: SpeechOptions) -> Iterator[Clip]:
    kept_rows = folder / (KEPT_LINES if name == "train" else f"{name}.{KEPT_LINES}")
    with kept_rows.open("w") as kept, (folder / FILTERED_LINES).open("a", encoding="utf-8") as filtered:
        for number, clip in enumerate(clips, 1):
            if reason := _reason_to_filter(clip, options):
                filtered.write(f"{name}\t{number}\t{reason}\n")
            else:
                kept.write(f"{number}\n")
                yield clip


def _write_split(extracted: Iterable[Extracted], folder: Path, stem: str, report: SplitReport) -> None:
    """The manifest, and beside it the translations and transcripts in the same order, for scoring."""
    with ExitStack() as stack:
        endings = ["tsv", "ref", *(["src"] if report.transcribed else [])]
        files = [stack.enter_context((folder / f"{stem}.{end}").open("w", encoding="utf-8")) for end in endings]
        files[0].write("id\taudio\tn_frames\ttgt_text\tspeaker\tsrc_text\n")
        for (clip, _, length, padded), location in _store(extracted, folder, stem):
            row = "\t".join([clip.name, location, str(length), clip.translation, clip.speaker, clip.transcript])
            for file, line in zip(files, (row, clip.translation, clip.transcript), strict=False):
                file.write(f"{line}\n")
            report.longest = max(report.longest, length)
            report.padded += padded


def _store(extracted: Iterable[Extracted], folder: Path, stem: str) -> Iterator[tuple[Extracted, str]]:
    """Each with its place as fairseq writes it: an uncompressed zip file, a byte offset and a length."""
    for shard, numbered in itertools.groupby(enumerate(extracted), lambda pair: pair[0] // _CLIPS_A_ZIP):
        name = f"{stem}.{shard}.zip"
        with (folder / name).open("wb") as file, zipfile.ZipFile(file, "w") as archive:
            for number, item in numbered:
                archive.writestr(zipfile.ZipInfo(f"{number}.npy"), item.npy)
                yield item, f"{name}:{file.tell() - len(item.npy)}:{len(item.npy)}"
