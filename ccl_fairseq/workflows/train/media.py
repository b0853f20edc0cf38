"""What `ccl train` does otherwise for speech and for captions with photographs: the data, and a few flags."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from ...data.images.captions import photograph_id
from ...data.options import REGIONS, SpeechOptions
from ...data.pairs.corpus import Pair
from ...data.prepared_folder import read_manifest
from ...data.speech.prepare import DICTIONARY_FILE, MODEL_FILE, prepare_speech
from ..model.folder import ModelFolder, features_beside
from .choices import Choices
from .defaults import SPECAUGMENT, SPEED_CHANGE
from .splits import Splits

_CHANGES: dict[str | None, dict[str, str]] = {
    "speech": {
        "--task ccl_translation": "--task ccl_speech_to_text --config-yaml config_st.yaml --train-subset train_st "
        f"--valid-subset valid_st --speed-change {SPEED_CHANGE}",
        "--arch transformer --share-all-embeddings": "--arch ccl_speech_transformer",
        r"--eval-bleu-args \S+": "",
    },
    "images": {
        "--task ccl_translation": "--task ccl_multimodal_translation --flip-images",
        "--arch transformer": "--arch multimodal_transformer_tiny",
    },
}


def media_of(manifest: Mapping[str, Any]) -> str | None:
    """Return "speech" or "images" for the record of such a prepared folder, or None for text."""
    return "speech" if "max_frames" in manifest else "images" if manifest["splits"]["train"].get("has_images") else None


def prepare_clips(
    splits: Splits, sets: Mapping[str, list[Pair]], folder: ModelFolder, choices: Choices, earlier: ModelFolder | None
) -> None:
    """Write the sets' filterbanks as the folder's data, with the earlier model's subwords if there is one."""
    subwords: Any = {"vocab_size": choices.vocab_size}
    if earlier:
        subwords = {"subword_model": earlier.data / MODEL_FILE, "dictionary": earlier.data / DICTIONARY_FILE}
    options = SpeechOptions(**subwords, workers=choices.threads * choices.processes, overwrite=True)
    clips = {
        name: functools.partial(iter, [splits.clips[pair.source]._replace(translation=pair.target) for pair in pairs])
        for name, pairs in sets.items()
    }
    facts = dict(zip(("source_lang", "target_lang"), splits.directions[0], strict=True))
    if earlier:  # its CTC layer has a row for each
        facts["transcript_letters"] = (read_manifest(earlier.data) or {})["transcript_letters"]
    prepare_speech(clips, folder.data, options, specaugment=SPECAUGMENT, facts=facts, may_shrink=True)


def prepare_features(splits: Splits, folder: ModelFolder, choices: Choices) -> None:
    """Write the features of each photograph and of its mirror image, unless the folder has them already."""
    from ...data.images.extraction import write_features

    if not (out := features_beside(folder.data)).exists():
        images = {photograph_id(path): path for path in splits.photographs.values()}
        write_features(images, out, splits.image_model, REGIONS, flip=True, cpu=choices.device == "cpu")


def adapt_flags(groups: dict[str, str], manifest: Mapping[str, Any]) -> dict[str, str]:
    """Return the groups of `training_flags`, with the task and the model that the prepared data needs."""
    for old, new in _CHANGES.get(media_of(manifest), {}).items():
        groups = {name: re.sub(old, new, flags) for name, flags in groups.items()}
    return groups
