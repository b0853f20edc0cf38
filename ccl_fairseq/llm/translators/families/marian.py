"""Marian, as in OPUS-MT. A model with several target languages is told one by a token such as >>fra<<."""

from collections.abc import Collection

from ....errors import CCLError
from ...records.reading import Direction
from ..family import SOURCE, TARGET, Family, Frame
from ..languages import english_name, language_of


class Marian(Family):
    title, model_types, tokenizer_class = "Marian", ("marian",), "Marian"
    token_form = ">>{}<<"

    def frame(self, source: str, target: str) -> Frame:
        end, choice = [self.tokenizer.eos_token_id], [self.language_ids[target]] if self.language_ids else []
        return Frame(self.config.decoder_start_token_id, end, end, before_source=choice)

    def codes(self, side: int) -> Collection[str] | None:
        if side == TARGET and self.language_ids:
            return self.language_ids
        declared = self._declared(side)
        if declared is None:
            return None
        return {*map(language_of, [declared, *self.added, *(direction[side] for direction in self.tuned)])}

    def own_direction(self) -> Direction:
        if len(self.tuned) == 1:
            return self.tuned[0]
        source, target = self._declared(SOURCE), self._declared(TARGET)
        if source is None or target is None or len(self.language_ids) > 1:
            raise CCLError(f"{self.name} does not say which one direction it translates in; give -l, such as -l en-fr")
        return self.direction(source, target)

    def tokenize(self, text: str, side: int) -> list[int]:
        """Each side has its own subwords. All from a leading >> up to a << would be taken for a language."""
        text = f" {text}" if text.startswith(">>") else text
        return self._tokenize(text=text) if side == SOURCE else self._tokenize(text_target=text)

    def _declared(self, side: int) -> str | None:
        """None for a group of languages, such as ROMANCE or mul."""
        code = (self.tokenizer.source_lang, self.tokenizer.target_lang)[side]
        return code if code and code != "mul" and english_name(code) else None

    def _marks(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()
