"""NLLB-200, whose codes name a script: deu_Latn."""

from dataclasses import replace

from ....errors import CCLError
from ..family import Frame, LanguageFirst
from ..languages import script_of


class Nllb(LanguageFirst):
    title, model_types, tokenizer_class = "NLLB", ("m2m_100", "nllb-moe"), "Nllb"
    code_pattern = "[a-z]{2,3}_[A-Z][a-z]{3}"

    def frame(self, source: str, target: str) -> Frame:
        frame = super().frame(source, target)
        if self.tokenizer.legacy_behaviour:  # a model that was tuned with the source's language last
            return replace(frame, before_source=(), after_source=[*frame.after_source, *frame.before_source])
        return frame

    def _new_code(self, typed: str) -> str:
        language = super()._new_code(typed).partition("_")[0]
        if not (script := script_of(typed)):
            raise CCLError(f"NLLB's codes name a script; give --add_language one such as {language}_Latn.")
        return f"{language}_{script}"
