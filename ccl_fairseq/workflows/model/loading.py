"""Loading a checkpoint as fairseq's model and task, checked against its prepared folder."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from ...data.folder import BPE_CODES, SUBWORD_MODEL, read_manifest, subword_model_in
from ...data.provenance import record_in
from ...errors import CCLError
from .finding import Checkpoint
from .vocabulary import TextModelInfo

_LONGEST_IF_UNRECORDED = 250  # ccl prepare's --max-length
_NEVER_SPLIT = 32  # subwords


class LoadedCheckpoint(NamedTuple):
    model: Any
    task: Any
    path: Path
    data: Path
    is_speech: bool

    @property
    def subword_model(self) -> Path:
        if path := subword_model_in(self.data):
            return path
        raise CCLError(
            f"{self.data} does not hold the subword model that split its text; copy a SentencePiece model into it "
            f"as {SUBWORD_MODEL}, or subword-nmt's codes as {BPE_CODES}."
        )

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
        )


def load_checkpoint(checkpoint: Checkpoint) -> LoadedCheckpoint:
    """Load a text or speech model. The only plugin that is imported is the one that the user names."""
    _import_fairseq()
    from fairseq import checkpoint_utils, utils
    from fairseq.dataclass.utils import overwrite_args_by_name
    from fairseq.models import ARCH_MODEL_REGISTRY
    from fairseq.tasks import TASK_REGISTRY
    from fairseq.tasks.speech_to_text import SpeechToTextTask
    from fairseq.tasks.translation import TranslationTask

    from ...compat.checkpoints import allow_stock_checkpoints
    from ...tasks import CCLMultimodalTranslationTask
    from ..average import refusing_damage

    path = checkpoint.path
    if checkpoint.user_dir:
        utils.import_user_module(Namespace(user_dir=str(checkpoint.user_dir)))
    allow_stock_checkpoints()  # again, since a Trainer that has resumed in this process withdraws numpy's part
    with refusing_damage(path):
        state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
        cfg = state["cfg"]
    for name, registry in ((cfg.task._name, TASK_REGISTRY), (cfg.model._name, ARCH_MODEL_REGISTRY)):
        if name not in registry:
            raise CCLError(f"{path} was trained with {name}, which is unknown; give its plugin as --user-dir.")
    kind = TASK_REGISTRY[cfg.task._name]
    if issubclass(kind, CCLMultimodalTranslationTask) or not issubclass(kind, TranslationTask | SpeechToTextTask):
        raise CCLError(f"{path} is of the task {cfg.task._name}, not of text or speech alone; use fairseq-generate.")

    data = checkpoint.data or _find_data(Path(utils.split_paths(cfg.task.data)[0]), path, bool(record_in(state, path)))
    overwrite_args_by_name(cfg, {"data": str(data), "eval_bleu": False})
    state["args"] = None  # an old checkpoint's, which would undo that
    state.get("task_state", {}).pop("ccl", None)
    try:
        (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(path)], state=state)
    except SystemExit as refusal:  # the guards are made to end fairseq's commands
        raise CCLError(str(refusal).removeprefix("ccl: error: ")) from None
    except Exception as error:  # fairseq raises the bare kind
        if isinstance(error, FileNotFoundError) or "Could not infer language pair" in str(error):
            raise CCLError(f"{data} is not the prepared folder of {path} ({error}); give that as --data.") from None
        raise
    return LoadedCheckpoint(model.eval(), task, path, data, issubclass(kind, SpeechToTextTask))


def _import_fairseq() -> None:
    """Import fairseq, which would else turn on every library's debug log in a program that has set up no logging."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        import fairseq  # noqa: F401
    finally:
        logging.root.removeHandler(placeholder)


def _find_data(named: Path, checkpoint: Path, is_checked: bool) -> Path:
    """Return the prepared folder that a checkpoint names. If it records its vocabulary, look nearby too."""
    guesses = [folder / part for folder in checkpoint.resolve().parents[:3] for part in (named, named.name)]
    if found := next(filter(Path.is_dir, [named, *guesses] if is_checked else [named]), None):
        return found
    raise CCLError(f"The data of {checkpoint} is no longer at {named}; give its prepared folder as --data.")
