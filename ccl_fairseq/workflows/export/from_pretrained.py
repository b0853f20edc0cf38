"""Exporting a pretrained translator, with its LoRA adapters merged."""

import shutil
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from ctranslate2.converters.transformers import BartLoader, TransformersConverter
from transformers.utils.logging import disable_progress_bar

from ...errors import CCLError
from ...llm.families.family import Family
from ...llm.families.published import load_family, unless_prompted
from ...llm.models import context_length, forget_decoding_defaults, load_model
from ...llm.records.record_files import Direction
from ...llm.tuning.output_folder import write_description
from ..model.finding import TOKENIZER, Pretrained, write_export_record
from ..model.folder import ModelFolder
from .card import beam_of, rescore, write_card
from .subword_privacy import copy_sentence_pieces

_EXAMPLES = (("en", "de"), ("de", "en"), ("en", "en"))  # for the card of a model that has no direction of its own
_LONGEST_OUTPUT = 256
_OF_A_TOKENIZER = ("eos_token", "pad_token", "unk_token", "unk_token_id", "convert_ids_to_tokens")


def export_pretrained(source: Pretrained, form: str, folder: Path) -> None:
    """Write the model, its tokeniser, its card and its record into an empty folder."""
    disable_progress_bar()  # those for loading and saving weights
    family, record = unless_prompted(load_family(source.name)), source.record
    if family is None:
        raise CCLError(f"{source.name} is no Marian, NLLB, M2M100, mBART, T5 or Whisper model in its own form.")
    model, pairs = load_model(source.name, "auto"), record.get("pairs", [])
    longest = min(_LONGEST_OUTPUT, context_length(model.config) or _LONGEST_OUTPUT)
    model.config.use_cache = True  # the Trainer turns it off in its checkpoints
    for settings in (vars(model.config), family.tokenizer.init_kwargs):
        settings.pop("auto_map", None)  # it names code that was not run, and is not copied
    if not family.reads_speech:
        forget_decoding_defaults(model)  # as `ccl translate` does
        model.generation_config.update(num_beams=beam_of(record), max_length=longest)
    if form == "transformers":
        model.save_pretrained(described := folder)
        for weights in folder.glob("*.safetensors"):  # which are written for their owner alone
            shutil.copymode(folder / "config.json", weights)
    else:
        config = deepcopy(model.config)  # converting changes it, and empties the folder
        try:
            _Converter(model, family).convert(str(folder), force=True)
        except (KeyError, NotImplementedError, ValueError) as error:
            reason = str(error).partition(" (")[0]
            raise CCLError(f"CTranslate2 cannot convert {family.name} ({reason}); use --to transformers.") from None
        config.save_pretrained(described := folder / TOKENIZER)
    family.processor.save_pretrained(described)
    for subword_model in (*described.glob("*.spm"), *described.glob("*.model")):
        copy_sentence_pieces(subword_model, subword_model)
    if family.tuned:  # a language that was added is known by this
        write_description(described, {}, [], {"translator": {"family": family.title, "directions": family.tuned}})
    write_export_record(folder, form, {"family": family.title, "pairs": pairs})
    if form == "ctranslate2":  # its beam search ends earlier than that of transformers, which gave the scores
        record = rescore(folder, ModelFolder(Path(source.name).parent), record)
    directions = [family.direction(*pair) for pair in pairs] or family.tuned or _example_direction(family)
    write_card(
        folder,
        "pretrained_card.jinja",
        form,
        record,
        pairs=pairs,
        family=family,
        reads_speech=family.reads_speech,
        base=record.get("pretrained", {}).get("name"),
        is_tuned=not record.get("kept_start"),
        stores_positions=model.config.model_type == "marian" and not model._keys_to_ignore_on_save,
        parameters=model.num_parameters(),
        marks={"-".join(each): _frame_as_text(family, each) for each in directions},
        longest=longest,
    )


def _example_direction(family: Family) -> list[Direction]:
    """Return a direction that the model has, for its card, or none."""
    if only := family.only_direction():
        return [only]
    for pair in _EXAMPLES[family.reads_speech :]:
        with suppress(CCLError):
            return [family.direction(*pair)]
    return []


def _frame_as_text(family: Family, direction: Direction) -> tuple[str, list[str], list[str], list[str]]:
    """Return the source's prefix, the tokens before and after it, and those that the decoder starts from."""
    frame = family.frame(*direction)
    ids = frame.before_source, frame.after_source, [frame.decoder_start, *frame.before_target]
    before, after, start = (family.tokenizer.convert_ids_to_tokens(list(each)) for each in ids)
    return frame.prefix, before, after, start


class _Converter(TransformersConverter):
    """CTranslate2's converter, given the loaded model, and without what it takes for granted of a published one."""

    def __init__(self, model: Any, family: Family) -> None:
        super().__init__(model.name_or_path)
        self._model, self._family = model, family

    def load_model(self, *_: Any, **__: Any) -> Any:
        return self._model

    def load_tokenizer(self, *_: Any, **__: Any) -> Any:
        """Return a stand-in tokeniser with exactly one token for each row of the embeddings, as the converter needs."""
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
            # Its loader for Marian starts the decoder from a zero embedding, and so can drop the padding's row. Tuning
            # moves that embedding, so the row stays, and a bias keeps the padding from being written.
            config.normalize_before = config.normalize_embedding = False
            barred = [ids[0] for ids in self._model.generation_config.bad_words_ids or () if len(ids) == 1]
            barred += [tokenizer.pad_token_id, *(self._model.generation_config.suppress_tokens or ())]
            with torch.no_grad():
                self._model.final_logits_bias[0, barred] = torch.finfo(self._model.dtype).min
                return BartLoader()(self._model, self.load_tokenizer())
        if config.model_type != "mbart":
            return super()._load()
        config.normalize_before = True  # it reads keys that only older configurations have
        spec = super()._load()
        spec.config.decoder_start_token = None if self._family.starts_from_language else tokenizer.eos_token
        return spec
