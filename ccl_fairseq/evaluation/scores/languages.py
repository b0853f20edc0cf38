"""Language pairs as users type them, and the BLEU tokeniser that suits a target language."""

import logging
import re

from ...errors import CCLError

logger = logging.getLogger(__name__)

# After a hyphen, only its capitals tell a region or a script from a language.
_LANGUAGE = r"([a-z]{2,3})(?:_[A-Za-z]+|-[A-Z]{2}|-[A-Z][a-z]{3})?"
_PAIR = re.compile(f"{_LANGUAGE}-{_LANGUAGE}")
_ALIASES = {"zho": "zh", "cmn": "zh", "yue": "zh", "jpn": "ja", "kor": "ko", "eng": "en", "deu": "de", "fra": "fr"}
# sacreBLEU's own choices, and characters for the other scripts that put no space between words.
_TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab", **dict.fromkeys(["th", "lo", "km", "my"], "char")}
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")


def parse_pair(pair: str) -> tuple[str, str]:
    found = _PAIR.fullmatch(pair) or _PAIR.fullmatch(pair.lower())
    if not found:
        raise CCLError(f"-l takes the source and target languages, such as en-de or en-zh_CN, and not {pair!r}.")
    return _ALIASES.get(found[1], found[1]), _ALIASES.get(found[2], found[2])


def choose_tokenizer(target_lang: str, reference_name: str, reference: list[str]) -> str:
    tokenizer = _TOKENIZERS.get(target_lang, "13a")
    text = "".join(reference)
    if tokenizer == "13a" and 2 * len(_UNSPACED.findall(text)) > sum(map(str.isalpha, text)):
        raise CCLError(
            f"{reference_name} is in a script without spaces, which the tokeniser for {target_lang} cannot split; "
            "check that -l ends with the reference's language, or give --tokenize."
        )
    return tokenizer


def language_of(code: str) -> str:
    """A file's ending need not be a language that `ccl score` knows, and is then "undetermined"."""
    try:
        return parse_pair(f"en-{code}")[1]
    except CCLError:
        return "und"


def guess_tokenizer(lang: str, split: str, references: list[str]) -> str:
    try:
        return choose_tokenizer(lang, split, references)
    except CCLError:  # ccl score would ask for another -l, which training does not have
        text = "".join(references)
        guess = "ja" if 20 * len(_KANA.findall(text)) > len(text) else "zh" if _HAN.search(text) else "th"
        logger.warning("%s has a script without spaces, so it is scored as %s and not as %s.", split, guess, lang)
        return choose_tokenizer(guess, split, references)
