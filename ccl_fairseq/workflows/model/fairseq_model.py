"""Loading a checkpoint as fairseq's model and task, checked against its prepared folder."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from ...data.prepared_folder import read_manifest
from ...data.provenance import record_in
from ...errors import CCLError
from .finding import Checkpoint
from .folder import features_beside
from .vocabulary import TextModelInfo

_LONGEST_IF_UNRECORDED = 250  # ccl prepare's --max-length
_NEVER_SPLIT = 32  # subwords


class LoadedCheckpoint(NamedTuple):
    model: Any
    task: Any
    data: Path
    is_speech: bool
    had_stand_ins: bool  # in training

    @property
    def has_images(self) -> bool:
        return hasattr(type(self.task), "feature_files")

    def text_info(self) -> TextModelInfo:
        """Describe a text model from its task and its prepared folder."""
        task, manifest = self.task, read_manifest(self.data) or {}
        seen = manifest.get("splits", {}).get("train", {}).get("longest", _LONGEST_IF_UNRECORDED)
        return TextModelInfo(
            pairs=[[task.cfg.source_lang, task.cfg.target_lang]],
            positions=min(*task.max_positions(), self.model.max_decoder_positions()),
            longest=max(seen, _NEVER_SPLIT),
            source_symbols=task.source_dictionary.symbols,
            target_symbols=task.target_dictionary.symbols,
            prefix=manifest.get("source_prefix") or "",
            has_slots=self.had_stand_ins and bool(manifest.get("word_table")),
            has_glosses=bool(manifest.get("word_table")),
        )


def load_checkpoint(checkpoint: Checkpoint) -> LoadedCheckpoint:
    """Load a text or speech model. The only plugin that is imported is the one that the user names."""
    # In a program that has set up no logging, importing fairseq would turn on every library's debug log.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        from fairseq import utils
    finally:
        logging.root.removeHandler(placeholder)
    from fairseq.models import ARCH_MODEL_REGISTRY
    from fairseq.tasks import TASK_REGISTRY
    from fairseq.tasks.speech_to_text import SpeechToTextTask
    from fairseq.tasks.translation import TranslationTask

    from ...compat.checkpoints import build_model, read_checkpoint
    from ...tasks import CCLMultimodalTranslationTask

    path = checkpoint.path
    if checkpoint.user_dir:
        utils.import_user_module(Namespace(user_dir=str(checkpoint.user_dir)))
    state = read_checkpoint(path)
    cfg = state["cfg"]
    for name, registry in ((cfg.task._name, TASK_REGISTRY), (cfg.model._name, ARCH_MODEL_REGISTRY)):
        if name not in registry:
            raise CCLError(f"{path} was trained with {name}, which is unknown; give its plugin as --user-dir.")
    kind = TASK_REGISTRY[cfg.task._name]
    if not issubclass(kind, TranslationTask | SpeechToTextTask):
        raise CCLError(f"{path} is of the task {cfg.task._name}, not of text, images or speech; use fairseq-generate.")

    data = checkpoint.data or _find_data(Path(utils.split_paths(cfg.task.data)[0]), path, bool(record_in(state, path)))
    if issubclass(kind, CCLMultimodalTranslationTask):
        if (own := features_beside(data)).is_file():
            cfg.task.image_features = str(own)
        elif not Path(utils.split_paths(cfg.task.image_features)[0]).exists():
            raise CCLError(f"The image features of {path} have moved; put them at {own}, or use fairseq-generate.")
    model, task = build_model(path, state, data)
    stand_ins, recipe = (getattr(cfg.criterion, name, None) for name in ("ccl_stand_ins", "ccl_recipe"))
    had_stand_ins = bool(recipe) if stand_ins is None else str(stand_ins) != "0"
    return LoadedCheckpoint(model.eval(), task, data, issubclass(kind, SpeechToTextTask), had_stand_ins)


def _find_data(named: Path, checkpoint: Path, is_checked: bool) -> Path:
    """Return the prepared folder that a checkpoint names. If it records its vocabulary, look nearby too."""
    guesses = [folder / part for folder in checkpoint.resolve().parents[:3] for part in (named, named.name)]
    if found := next(filter(Path.is_dir, [named, *guesses] if is_checked else [named]), None):
        return found
    raise CCLError(f"The data of {checkpoint} is no longer at {named}; give its prepared folder as --data.")
