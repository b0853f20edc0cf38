"""Moses tokenisation, with its escapes (&apos;), through sacremoses."""

import functools
import re

from sacremoses import MosesDetokenizer, MosesTokenizer

_tokenizer = functools.cache(MosesTokenizer)
_detokenizer = functools.cache(MosesDetokenizer)


def tokenize(sentence: str, lang: str) -> str:
    # Moses splits off a line's last full stop even after an abbreviation ("u.s ."), and sacremoses does not.
    return re.sub(r"(?<=[^\s.])\.$", " .", _tokenizer(lang).tokenize(sentence, return_str=True))


def detokenize(sentence: str, lang: str) -> str:
    return _detokenizer(lang).detokenize(sentence.split())


def unescape(sentence: str) -> str:
    """Return tokenised text without Moses's own marks: its escapes, and the @-@ of a split hyphen."""
    return _detokenizer("en").unescape_xml(sentence.replace(" @-@ ", "-"))
