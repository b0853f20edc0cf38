"""A pretrained translator's two exported forms. LoRA adapters are merged as it loads."""

import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from ctranslate2.converters.transformers import BartLoader, TransformersConverter

from ...errors import CCLError
from ...files.atomic import atomic_folder
from ...llm.families.family import Family
from ...llm.models import context_length, load_model
from ...llm.records.reading import Direction
from ...llm.tuning.output_folder import write_description
from ..model.finding import TOKENIZER, Pretrained, PretrainedFacts, write_record
from ..translate.pretrained import open_family
from .card import render_card

_EXAMPLES = (("en", "de"), ("de", "en"), ("en", "en"))  # for the card of a model that has no direction of its own
_LONGEST_IN_CARD = 256
_OF_A_TOKENIZER = ("eos_token", "pad_token", "unk_token", "unk_token_id", "convert_ids_to_tokens")


def export_pretrained(source: Pretrained, form: str, out: Path) -> None:
    family, record = open_family(source.name), source.record
    model, pairs = load_model(source.name, "auto"), record.get("pairs", [])
    model.config.use_cache = True  # the Trainer turns it off in its checkpoints
    with atomic_folder(out) as folder:
        if form == "transformers":
            model.save_pretrained(described := folder)
            for weights in folder.glob("*.safetensors"):  # which are written for their owner alone
                shutil.copymode(folder / "config.json", weights)
        else:
            model.config.save_pretrained(described := folder / TOKENIZER)
            _convert(model, family, folder)
        family.processor.save_pretrained(described)
        if family.tuned:  # a language that was added is known by this
            write_description(described, {}, [], {"translator": {"family": family.title, "directions": family.tuned}})
        directions = [family.direction(*pair) for pair in pairs] or family.tuned or _example(family)
        render_card(
            folder,
            "pretrained_card.jinja",
            form,
            pairs,
            family=family.title,
            reads_speech=family.reads_speech,
            starts_from_language=family.starts_from_language,
            base=record.get("pretrained", {}).get("name"),
            seconds=family.reads_speech and family.processor.feature_extractor.chunk_length,
            stores_positions=model.config.model_type == "marian" and not model._keys_to_ignore_on_save,
            parameters=model.num_parameters(),
            marks={"-".join(each): _marks(family, each) for each in directions},
            longest=min(_LONGEST_IN_CARD, context_length(model.config) or _LONGEST_IN_CARD),
            **{key: record.get(key) for key in ("counts", "scores", "scores_before")},
        )
        write_record(folder, form, PretrainedFacts(family.title, pairs))


def _example(family: Family) -> list[Direction]:
    with suppress(CCLError):
        if own := family.own_direction():
            return [own]
    for pair in _EXAMPLES[family.reads_speech :]:
        with suppress(CCLError):
            return [family.direction(*pair)]
    return []


def _marks(family: Family, direction: Direction) -> tuple[str, list[str], list[str], list[str]]:
    frame = family.frame(*direction)
    ids = frame.before_source, frame.after_source, [frame.decoder_start, *frame.before_target]
    before, after, start = (family.tokenizer.convert_ids_to_tokens(list(each)) for each in ids)
    return frame.prefix, before, after, start


def _convert(model: Any, family: Family, folder: Path) -> None:
    converted = folder / "converted"  # the converter empties its folder
    try:
        _Converter(model, family).convert(str(converted))
    except (KeyError, NotImplementedError, ValueError) as error:
        reason = str(error).partition(" (")[0]
        raise CCLError(f"CTranslate2 cannot convert {family.name} ({reason}); export it --to transformers.") from None
    for path in list(converted.iterdir()):
        path.rename(folder / path.name)
    converted.rmdir()


class _Converter(TransformersConverter):
    """CTranslate2's own, on the model as it is loaded, and without what it takes for granted of a published one."""

    def __init__(self, model: Any, family: Family) -> None:
        super().__init__(model.name_or_path)
        self._model, self._family = model, family

    def load_model(self, *_: Any, **__: Any) -> Any:
        return self._model

    def load_tokenizer(self, *_: Any, **__: Any) -> Any:
        """It lists the subwords in the order of their ids, so each row of the embeddings must have exactly one."""
        family, tokenizer = self._family, self._family.tokenizer
        if family.reads_speech:
            return tokenizer
        tokens = {index: token for token, index in tokenizer.get_vocab().items()}
        tokens |= {index: family.token_form.format(code) for code, index in family.language_ids.items()}
        vocabulary = {tokens.get(index, f"madeupword{index}"): index for index in range(self._model.config.vocab_size)}
        return SimpleNamespace(
            get_vocab=lambda: vocabulary,
            special_tokens_map={},
            bos_token=tokenizer.bos_token or tokenizer.eos_token,
            **{name: getattr(tokenizer, name) for name in _OF_A_TOKENIZER},
        )

    def _load(self) -> Any:
        config, tokenizer = self._model.config, self._family.tokenizer
        if config.model_type == "marian":
            # Its loader for Marian starts the decoder from a zero embedding and drops the last subword. Tuning moves
            # that embedding, and a model of ours never had it.
            config.normalize_before = config.normalize_embedding = False
            with torch.no_grad():
                return BartLoader()(self._model, self.load_tokenizer())
        if config.model_type != "mbart":
            return super()._load()
        config.normalize_before = True  # it reads keys that only older configurations have
        spec = super()._load()
        spec.config.decoder_start_token = None if self._family.starts_from_language else tokenizer.eos_token
        return spec
