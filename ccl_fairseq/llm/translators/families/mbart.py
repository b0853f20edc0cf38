"""mBART and mBART-50, whose codes name a region: de_DE, or en_XX for none."""

from ..family import Family, Frame, LanguageFirst
from ..languages import is_bare


class _RegionalCodes(Family):
    model_types = ("mbart",)

    def _new_code(self, typed: str) -> str:
        """A bare code, as a token, would be found inside words."""
        return f"{typed}_XX" if is_bare(typed) else super()._new_code(typed)


class MBart50(_RegionalCodes, LanguageFirst):
    title, tokenizer_class = "mBART-50", "MBart50"


class MBart(_RegionalCodes):
    """The language comes last on both sides, and the decoder starts from the target's."""

    title, tokenizer_class = "mBART", "MBartTokenizer"
    starts_from_language = True

    def frame(self, source: str, target: str) -> Frame:
        end, ids = self.tokenizer.eos_token_id, self.language_ids
        return Frame(ids[target], [end, ids[source]], [end, ids[target]])
