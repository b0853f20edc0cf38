"""What a translation must carry over from its source, and whether it repeats itself, for translating and scoring."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import regex

# Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese put no spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}]]"  # of a script with spaces; a pattern with it needs regex.V1
CAPITAL = r"[\p{Lu}\p{Lt}--\p{Cherokee}]"  # Unicode counts Cherokee's ordinary letters as capitals
WORD = regex.compile(rf"{LETTER}+|[\p{{L}}&&[{UNSPACED}]]\p{{M}}*", regex.V1)

_IN_ADDRESS = rf"[^\s<>\"()\u201c\u201d\u00ab\u00bb{UNSPACED}]"
_PATH = rf"(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*\))*(?<![.,;:!?'\u2019\u2026\]])"
_HOST = r"(?:[a-zA-Z\d-]{1,63}\.){1,8}"
_ENDINGS = "com|org|net|edu|gov|int|info|io|app|dev|eu|uk|fr|ng|ug|ke|za|br|ru|cn|jp|ch|ca|au|nl|pdf|html?|txt|docx?"
_KINDS = {
    "markup": r"</?[A-Za-z\d][\w:.-]*(?:\s+[\w:.-]+\s*=\s*(?:\"[^\"]*\"|'[^']*'|[^\s<>]+)(?:\s+[\w-]+(?![\w\s-]*=))*)*"
    r"\s*/?>|<!--.{0,500}?-->|&(?:[A-Za-z][A-Za-z\d]{1,30}|#\d+|#[xX][\da-fA-F]+);|\{\\[^{}]*\}"
    r"|(?<!\w)`[^`\s][^`]*`(?!\w)|\[/?(?:[biu]|url|color)(?:=[^\[\]]*)?\]|\\[nt]",
    "placeholder": r"[$%#]?\{(?:\{[^{}]*\}|[^{}\s]*|%[^{}]*%)\}|%[A-Z_]{2,}%|%%|\$[A-Za-z_]\w*+(?<!\$[A-Z]\d*)"
    r"|\{\w+,\s*(?:plural|select|number|date|time)(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*+\})*+\}"  # an ICU message
    r"|(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]*(?:\d+|\*)?(?:\.(?:\d+|\*))?"
    r"(?:(?:hh?|ll?|z)?[sdiufFeEgGxXcpr@]|<PRI\w+>|[A-Za-z](?![A-Za-z]))|(?<!\d)%\d+",  # such as %Y of a date
    "address": rf"(?<![a-zA-Z\d])(?:(?:[a-zA-Z]{{2,10}}://|www\.|mailto:){_IN_ADDRESS}{_PATH}"
    rf"|[[\w.+-]--[{UNSPACED}]]{{1,64}}@[\w-]+(?:\.[[\w-]--[{UNSPACED}]]+)+|[@#]{LETTER}[\w--[{UNSPACED}]]+"
    r"|(?<![\w-])--[a-z][a-z\d-]+(?:=[\w/-]+)?|(?<!\S)-[a-zA-Z](?=, --)"  # a program's option
    rf"|(?:[A-Z]:\\|(?<![^\s(\"'{UNSPACED}])(?:~|\.\.?|/[a-z.][\w.-]*)/)(?=[\w.]){_PATH}"  # a file's path
    r"|\+\d[\d ()-]{6,20}\d|[A-Z](?:\+\+|#)"  # a telephone number, and C++
    rf"|[\w--[{UNSPACED}]]{{0,63}}{_HOST}(?:[a-z]{{2,12}}/{_PATH}|(?:{_ENDINGS})(?:\.[a-z]{{2}})?(?![a-zA-Z\d]))"
    r"|[a-zA-Z][a-zA-Z\d]{0,40}(?:_[a-zA-Z\d]+)+)",
    "number": r"\d{1,3}(?:[ \u00a0\u202f]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:/\u066b\u066c-]\d+)*",
}
_VERBATIM = regex.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()), regex.V1)
_MAY_HOLD_ANY = regex.compile(r"[\d<&{`\[\\%$@#/_+]|--|[.:][\w/]")
_THOUSANDS = regex.compile(r"(?<!^0)[.,\s\u066c](?=\d{3}(?!\d))")
_CAPITALISED = regex.compile(rf"(?<!{LETTER})(?:O['\u2019]|[ie])?{CAPITAL}{LETTER}+", regex.V1)
_SENTENCE_START = regex.compile(r"(?<=(?:^|[.!?:\u2026\"\u201c\u00ab])\W{0,9})")
_RUN, _LOOPING = 3, 0.2  # words, and the share of repeated runs of so many


def find_verbatim(text: str) -> list[regex.Match[str]]:
    """Return what must not change. Each match's `lastgroup` is markup, placeholder, address or number.

    Example:
        >>> [(each[0], each.lastgroup) for each in find_verbatim("<b>Pay %s 1,200</b> at example.org/pay.")][1:3]
        [('%s', 'placeholder'), ('1,200', 'number')]
    """
    return list(_VERBATIM.finditer(text)) if _MAY_HOLD_ANY.search(text) else []


def number_key(number: str) -> str:
    """Return a form of a number that is the same under every language's digits and separators.

    Example:
        >>> [number_key(each) for each in ("93,400", "93 400", "2,5", "2.5", "25")]
        ['93400', '93400', '2.5', '2.5', '25']
    """
    return "".join(str(unicodedata.decimal(each, ".")) for each in _THOUSANDS.sub("", number))


def count_verbatim(text: str) -> Counter[tuple[str, str]]:
    """Count what must not change, by its kind and its text. A number counts under its `number_key`."""
    found = ((str(each.lastgroup), each[0]) for each in find_verbatim(text))
    return Counter((kind, number_key(each) if kind == "number" else each) for kind, each in found)


def commonest_script(words: Iterable[str]) -> str:
    scripts = Counter(unicodedata.name(word[0], "?").split()[0] for word in words if word[:1].isalpha())
    return max(scripts, key=scripts.__getitem__, default="")


def is_copyable(word: str, scripts: Iterable[str]) -> bool:
    """Return whether a source's word may stand in the target as it is, given the script of each of the two.

    Example:
        >>> is_copyable("Tulsa", ["CHEROKEE", "LATIN"]), is_copyable("Москва", ["CYRILLIC", "LATIN"])
        (True, False)
    """
    source, target = scripts
    return source == target or commonest_script([word]) != source


def find_capitalised(text: str) -> list[regex.Match[str]]:
    """Return the words of two letters or more that start with a capital, and those like iPhone."""
    return list(_CAPITALISED.finditer(text))


def starts_sentence(text: str, place: int) -> bool:
    """Return whether a word at this place may have its capital only because a sentence or a quotation starts."""
    return bool(_SENTENCE_START.match(text, place))


def find_names(text: str) -> list[str]:
    """Return the capitalised words that start no sentence. Those that a reference has too are taken for names.

    Example:
        >>> find_names("Then Ngozi left Lagos. She wept.")
        ['Ngozi', 'Lagos']
    """
    return [each[0] for each in find_capitalised(text) if not starts_sentence(text, each.start())]


def repeats_itself(translation: str, source: str = "") -> bool:
    """Return whether a translation is stuck in a loop that its source does not account for.

    Example:
        >>> repeats_itself("Monday Monday.", "Monday"), repeats_itself("No, no, no!", "Nein, nein, nein!")
        (True, False)
    """
    return (share := _repeated_share(translation)) > _LOOPING and share > _repeated_share(source) + _LOOPING


def _repeated_share(text: str) -> float:
    """Return the share of the words that end a repeated run, or 1 if a syllable or a word loops."""
    words = regex.findall(r"\w+", text := text.lower())
    if regex.search(r"(\p{L}.{0,11}?)\1{3}|\b(\p{L}+)(?: \2\b){2}", text) or (len(words) > 1 and len(set(words)) == 1):
        return 1
    runs = list(zip(*(words[start:] for start in range(_RUN)), strict=False))
    return (len(runs) - len(set(runs))) / max(1, len(words))
