"""M2M100, whose languages are tokens such as __de__."""

from ..family import LanguageFirst


class M2M100(LanguageFirst):
    title, model_types, tokenizer_class = "M2M100", ("m2m_100",), "M2M100"
    token_form = "__{}__"

    def _marks(self) -> dict[str, int]:
        return {**super()._marks(), **self.tokenizer.lang_token_to_id}
