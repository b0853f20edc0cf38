"""Turning a speech corpus into a folder that fairseq's speech_to_text task reads."""

import itertools
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml
from sentencepiece import SentencePieceProcessor
from tqdm import tqdm

from ...errors import CCLError
from ...files.atomic import atomic_folder
from ...files.lines import read_lines
from ...limits import MAX_CLIP_SECONDS
from ..options import MIN_FRAMES, SpeechOptions
from ..prepared_folder import FILTERED_LINES, KEPT_LINES, check_destination, write_kept_lines, write_manifest
from ..subwords.sentence_pieces import learn_sentence_pieces
from .audio import clip_seconds
from .clip import Clip, Split, as_spoken
from .filterbanks import MEL_BINS, SAMPLE_RATE, Extracted, extract, frames_in, has_torchaudio

# fairseq looks for these in the current folder first, so they are not called what a text folder's are.
MODEL_FILE, DICTIONARY_FILE = "spm_st.model", "spm_st.txt"
CONFIG_FILE = "config_st.yaml"
# The stock MuST-C recipe's: LibriSpeech-basic SpecAugment, without time warping.
_SPECAUGMENT: dict[str, float] = {"time_wrap_W": 0, "freq_mask_N": 1, "freq_mask_F": 27}
_SPECAUGMENT |= {"time_mask_N": 1, "time_mask_T": 100, "time_mask_p": 1.0}
# A zip file's index is held in memory while it is written, so each takes only so many.
_CLIPS_A_ZIP = 10_000
_FAULTS_SHOWN = 20


@dataclass
class ClipCounts:
    """What became of one split's clips."""

    lines: int = 0
    kept: int = 0
    filtered: dict[str, int] = field(default_factory=dict)
    seconds: float = 0
    characters: int = 0
    longest: int = 0  # frames, or for waveforms samples
    padded: int = 0
    untranslated: int = 0
    transcribed: int = 0


def prepare_speech(
    splits: Mapping[str, Split],
    out: Path,
    options: SpeechOptions,
    *,
    specaugment: Mapping[str, float] = _SPECAUGMENT,
    facts: Mapping[str, str] | None = None,
    may_shrink: bool = False,
) -> dict[str, ClipCounts]:
    """Write the folder and return each split's counts. Only splits whose name starts with `train` are filtered.

    `facts` go into the manifest. With `may_shrink`, a text that is too small for the vocabulary gets a smaller one.
    """
    options.check()
    check_destination(out, options.overwrite, filter(None, (options.subword_model, options.dictionary)))
    if ":" in str(out.resolve()):
        raise CCLError(f"fairseq cannot read audio from a path with a colon, as {out.resolve()} has; change --out.")
    reports, left_out = _check_and_count(splits, options)
    training = [name for name in splits if name.startswith("train")]
    clips = (clip for name in splits for row, clip in enumerate(splits[name](), 1) if row not in left_out[name])

    with atomic_folder(out) as folder, closing(extract(clips, options.waveforms, options.workers)) as extracted:
        characters = sum(reports[name].characters for name in training)
        _write_vocabulary(folder, [splits[name] for name in training], characters, options, may_shrink)
        _write_config(folder, out, options.waveforms, specaugment)
        rows = (f"{name}\t{row}\t{reason}\n" for name in training for row, reason in left_out[name].items())
        (folder / FILTERED_LINES).write_text("split\trow\treason\n" + "".join(rows), encoding="utf-8")
        for name, report in reports.items():
            if name in training:
                kept_rows = KEPT_LINES if name == "train" else f"{name}.{KEPT_LINES}"
                write_kept_lines(folder / kept_rows, report.lines, left_out[name])
            bar = tqdm(itertools.islice(extracted, report.kept), f"Writing {name}", report.kept, mininterval=1)
            _write_split(bar, folder, f"{name}_st", report)
        summary = {name: asdict(report) for name, report in reports.items()}
        settings = {"waveforms": options.waveforms, "max_frames": options.max_frames, "torchaudio": has_torchaudio()}
        letters = {each for name in training for clip in splits[name]() for each in as_spoken(clip.transcript)}
        facts = {"transcript_letters": "".join(sorted(letters)), **(facts or {})}
        write_manifest(folder, {**settings, **facts, "splits": summary})
    return reports


def _check_and_count(
    splits: Mapping[str, Split], options: SpeechOptions
) -> tuple[dict[str, ClipCounts], dict[str, dict[int, str]]]:
    """Return each split's counts, and its reason for each row that is left out.

    It reads every table and audio header, so that faults show together and before the long part.
    """
    reports, left_out = {name: ClipCounts() for name in splits}, {name: dict[int, str]() for name in splits}
    faults = []
    for name, report in reports.items():
        if re.search("[,:\t]", name):
            raise CCLError(f"fairseq cannot read a split with a comma or a colon in its name; rename {name}.")
        for clip in tqdm(splits[name](), f"Checking {name}", unit=" clips", mininterval=1, delay=1):
            report.lines += 1
            try:
                seconds = clip_seconds(clip)
            except CCLError as fault:
                faults.append(str(fault))
                continue
            if name.startswith("train") and (reason := _reason_to_drop_clip(clip, seconds, options.max_frames)):
                left_out[name][report.lines] = reason
            elif seconds > MAX_CLIP_SECONDS:
                faults.append(f"{clip.place} lasts over {MAX_CLIP_SECONDS:,} s, the limit; give it in segments.")
            else:
                report.kept += 1
                report.seconds += seconds
                report.characters += len(clip.translation)
                report.untranslated += not clip.translation
                report.transcribed += bool(clip.transcript)
        report.filtered = dict(Counter(left_out[name].values()))
    if shown := faults[1:_FAULTS_SHOWN]:
        print(*shown, sep="\n", file=sys.stderr)
        raise CCLError(f"{faults[0]} In all, {len(faults):,} clips cannot be read; {len(shown)} more are named above.")
    if faults:
        raise CCLError(faults[0])
    for name, report in reports.items():
        if not report.kept:
            raise CCLError(f"No clip is left in {name}: {'; '.join(report.filtered) or 'it is empty'}.")
    return reports, left_out


def _reason_to_drop_clip(clip: Clip, seconds: float, max_frames: int) -> str | None:
    if not clip.translation:
        return "the translation is empty"
    if (frames := frames_in(round(seconds * SAMPLE_RATE))) < MIN_FRAMES:
        return f"the audio has under {MIN_FRAMES} frames of 10 ms"
    return f"the audio has over {max_frames} frames of 10 ms (--max-frames)" if frames > max_frames else None


def _write_split(extracted: Iterable[Extracted], folder: Path, stem: str, report: ClipCounts) -> None:
    """Write a split's audio and manifest, and its translations and transcripts in the same order for scoring."""
    with ExitStack() as stack:
        endings = ["tsv", "ref", *(["src"] if report.transcribed else [])]
        files = [stack.enter_context((folder / f"{stem}.{end}").open("w", encoding="utf-8")) for end in endings]
        files[0].write("id\taudio\tn_frames\ttgt_text\tspeaker\tsrc_text\n")
        for (clip, _, length, padded), location in _write_zips(extracted, folder, stem):
            row = "\t".join([clip.name, location, str(length), clip.translation, clip.speaker, clip.transcript])
            for file, line in zip(files, (row, clip.translation, clip.transcript), strict=False):
                file.write(f"{line}\n")
            report.longest = max(report.longest, length)
            report.padded += padded


def _write_zips(extracted: Iterable[Extracted], folder: Path, stem: str) -> Iterator[tuple[Extracted, str]]:
    """Write the arrays to uncompressed zip files, and yield each with its place as fairseq spells it."""
    for shard, numbered in itertools.groupby(enumerate(extracted), lambda pair: pair[0] // _CLIPS_A_ZIP):
        name = f"{stem}.{shard}.zip"
        with (folder / name).open("wb") as file, zipfile.ZipFile(file, "w") as archive:
            for number, item in numbered:
                archive.writestr(zipfile.ZipInfo(f"{number}.npy"), item.npy)
                yield item, f"{name}:{file.tell() - len(item.npy)}:{len(item.npy)}"


def _write_vocabulary(
    folder: Path, training: list[Split], characters: int, options: SpeechOptions, may_shrink: bool
) -> None:
    """Write the subword model and its dictionary. `characters` is the size of the training translations."""
    if options.subword_model:
        model, pieces = _read_subword_model(options.subword_model)
    elif characters:
        sentences = (clip.translation for split in training for clip in split())
        _, model, pieces, _ = learn_sentence_pieces(
            sentences, characters, options.vocab_size, 1.0, "unigram", may_shrink=may_shrink
        )
    else:
        raise CCLError("There is no training text to learn subwords from; add a train split, or give --subword-model.")
    entries = _read_dictionary(options.dictionary, pieces) if options.dictionary else [f"{p} 1" for p in pieces]
    (folder / MODEL_FILE).write_bytes(model)
    (folder / DICTIONARY_FILE).write_text("".join(f"{entry}\n" for entry in entries), encoding="utf-8")


def _read_subword_model(path: Path) -> tuple[bytes, list[str]]:
    model, processor = path.read_bytes(), SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(model)
    except RuntimeError:
        raise CCLError(f"{path} is not a SentencePiece model; give the .model file.") from None
    ids = (index for index in range(len(processor)) if not processor.is_control(index) and index != processor.unk_id())
    return model, [processor.id_to_piece(index) for index in ids]


def _read_dictionary(path: Path, pieces: list[str]) -> list[str]:
    # A pretrained model's rows follow this order, so the pieces keep their own spelling, composed or not.
    entries = [line.rstrip() for line in read_lines(path, compose=False) if line.strip()]
    for number, entry in enumerate(entries, 1):
        if not re.fullmatch(r".+ \d+( #fairseq:overwrite)?", entry):
            raise CCLError(f"{path}, entry {number}, is not a subword and a count, as in a fairseq dictionary.")
    if 2 * len({entry.split(" ")[0] for entry in entries}.intersection(pieces)) < len(pieces):
        raise CCLError(f"{path} lacks most of the subword model's pieces; give the dictionary that was made for it.")
    return entries


def _write_config(folder: Path, destination: Path, waveforms: bool, specaugment: Mapping[str, float]) -> None:
    """Write the file that tells fairseq how to read the folder once it is at `destination`."""
    config: dict[str, Any] = {
        # Stock fairseq knows only the first. With the plugin the second holds, so that the folder can be moved.
        "audio_root": str(destination.resolve()),
        "audio_beside_config": True,
        "vocab_filename": DICTIONARY_FILE,
        "bpe_tokenizer": {"bpe": "sentencepiece", "sentencepiece_model": MODEL_FILE},
        "input_channels": 1,
        "input_feat_per_channel": 1 if waveforms else MEL_BINS,
    }
    if waveforms:
        config |= {"use_audio_input": True, "use_sample_rate": SAMPLE_RATE, "standardize_audio": True}
    else:
        # Later builds prefer the name feature_transforms, but every build reads this one.
        config["transforms"] = {"_train": ["utterance_cmvn", "specaugment"], "*": ["utterance_cmvn"]}
        config["specaugment"] = dict(specaugment)
    (folder / CONFIG_FILE).write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
