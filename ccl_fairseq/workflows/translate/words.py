"""What a model knows of words: from its training text where that is at hand, and else from its vocabulary."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import regex
from babel import Locale, localedata

from ...data.languages import language_of, script_of
from ...data.verbatim import LETTER, commonest_script, is_copyable
from .spelling import APOSTROPHES, usual_apostrophes
from .splitting import split_sentences

_MOST_PAIRS = 50_000  # reading more would delay the first translation by seconds
_WORD_OR_DIGITS = regex.compile(rf"{LETTER}+|\d+", regex.V1)
_NOUNS_HAVE_CAPITALS = ("de", "lb", "gsw", "nds", "bar")
_NAMES_HAVE_PREFIXES = ("zu", "xh", "ss", "nr", "nd")  # eGoli is "in Johannesburg", and no name like eBay
_NEGATED = regex.compile(r"(?i)\b(?:(can)|(could|should|would|must|need|is|are|was|were|has|have|had)n)['\u2019]t\b")
_LEAST_COPIED, _LEAST_DICE, _REMEMBERED_WORDS = 0.15, 0.3, 10_000
_SOMETIMES = 0.03
_SAMPLED_PAIRS, _STAND_INS = 300, 20


class Words:
    """Knowledge of the source language's words.

    Args:
        direction: The model's languages. The source is None if it has several.
        count_pieces: Returns the number of subwords in a word.
        pairs: The training pairs.
        symbols: The vocabulary of a model that was trained from nothing, commonest first.
    """

    def __init__(
        self,
        direction: Sequence[str | None],
        count_pieces: Callable[[str], int],
        pairs: Iterable[tuple[str, str]] = (),
        symbols: Sequence[str] = (),
    ) -> None:
        self.source, self.target = (language_of(code or "") for code in direction)
        self.is_pretrained, self._count_pieces = not symbols, count_pieces
        self._seen, self._copied, self._written = Counter[str](), Counter[str](), Counter[str]()
        self._pairs = pairs = list(itertools.islice(pairs, _MOST_PAIRS))
        for pair in pairs:
            read, written = (set(_WORD_OR_DIGITS.findall(side)) for side in pair)
            self._seen.update(read)
            self._copied.update(read & written)
            self._written.update(written)
        self._has_all_words = 0 < len(pairs) < _MOST_PAIRS
        text = "".join([source for source, _ in pairs] or symbols)
        self.apostrophes = usual_apostrophes({form: text.count(form) for form in APOSTROPHES}, self.source)
        self._share_script = len({script_of(code or "") or "Latn" for code in direction}) == 1
        self._scripts = [commonest_script(dict(side.most_common(200))) for side in (self._seen, self._written)]
        self._symbols = symbols
        sample = [len(split_sentences(source, self.source)) for source, _ in pairs[:: len(pairs) // _SAMPLED_PAIRS + 1]]
        self.reads_several_sentences = 20 * sum(count > 1 for count in sample) > len(sample)
        self.look_up = functools.lru_cache(_REMEMBERED_WORDS)(self._look_up)

    def likely_copied(self) -> list[str]:
        """Return common numbers and names that the model may be expected to copy, the likeliest first."""
        if self.is_pretrained:
            return [text for number in range(1, 10) for text in (f"X{number}", f"{number + 2}7")]
        copied = [word for word, count in self._copied.most_common() if count >= 0.8 * self._seen[word]]
        words = copied or [each.lstrip("\u2581") for each in self._symbols if each[0] == "\u2581"]
        names = (word for word in words if word.istitle() and len(word) > 3 and self._count_pieces(word.lower()) > 1)
        return [*itertools.islice(names, _STAND_INS), *map(str, range(11, 11 + _STAND_INS))]

    def is_unseen(self, word: str) -> bool:
        """Return whether training had a word in no case. Without its text, that is a word of many subwords."""
        is_seen = word in self._seen or word.lower() in self._seen or word.capitalize() in self._seen
        return not is_seen and (self._has_all_words or self._is_odd(word))

    def _can_copy(self, word: str) -> bool:
        return is_copyable(word, self._scripts) if self._pairs else self._share_script

    def _is_odd(self, word: str) -> bool:
        return min(map(self._count_pieces, (word.lower(), word.capitalize()))) > max(2, len(word) / 2)

    def is_name(self, word: str, needs_capital: bool, leads_name: bool) -> bool:
        """Return whether a capitalised word should keep its spelling.

        It `needs_capital` in a title and at a sentence's start, and it `leads_name` if a name follows it.
        """
        is_ordinary = word.lower() in self._seen and self.usual_form(word).islower()
        has_prefix = word[0].islower() and self.source in _NAMES_HAVE_PREFIXES
        if not self._can_copy(word) or has_prefix or (needs_capital and is_ordinary):
            return False
        if word in self._seen:  # a model has not learned to translate a name that it met a few times
            benefit = not is_ordinary and (leads_name or not needs_capital) and self.source not in _NOUNS_HAVE_CAPITALS
            benefit = benefit and word not in _translated_names(self.source)
            return self._copied[word] + benefit >= _LEAST_COPIED * (self._seen[word] + benefit)
        if self._has_all_words:
            return True
        if needs_capital and not leads_name:
            is_rare = self._is_odd(word) and not self.is_pretrained
        else:  # a large model translates names of a few subwords, such as Danube
            pieces = min(map(self._count_pieces, (word, word.lower())))
            is_rare = self._is_odd(word) or pieces > (3 if self.is_pretrained else 1)
        return is_rare and self.source not in _NOUNS_HAVE_CAPITALS and word not in _translated_names(self.source)

    def is_ever_copied(self, word: str) -> bool:
        """Return whether the training pairs keep a word now and then, or never had it, as a part of a long name."""
        return self._has_all_words and self._can_copy(word) and self._copied[word] >= _SOMETIMES * self._seen[word]

    def usual_form(self, word: str) -> str:
        """Return a word in the case that training most often had, such as "police", "Lagos" or "BBC"."""
        forms = (lower := word.lower(), word.capitalize(), word.upper())
        if any(form in self._seen for form in forms):  # sentences' starts count for the capital, so it needs more
            return max(forms, key=lambda form: self._seen[form] * (4 if form == lower else 1))
        if len(word) == 1:
            return "I" if (self.source, word) == ("en", "I") else lower
        if self._is_odd(word) or (self._has_all_words and self._count_pieces(lower) > 4):
            return word.capitalize()  # likely a name
        return lower if self._has_all_words else min(forms, key=self._count_pieces)

    def inside_sentence(self, word: str) -> str:
        """Return a target's capitalised word as it stands inside a sentence: "and" for "And", but "Paul" for "Paul"."""
        lower = word.lower()
        forms = {lower: 4 * self._written[lower], word: self._written[word]}
        return max(forms, key=lambda form: (forms[form], -self._count_pieces(form)))

    def spell_out_not(self, text: str) -> str:
        """Return English with "could not" for "couldn't", if training had more of that. A model would drop the n't."""
        is_rare = self.source == "en" and not self.is_pretrained and self._seen["t"] <= self._seen["not"]
        return _NEGATED.sub(lambda word: f"{word[1]}not" if word[1] else f"{word[2]} not", text) if is_rare else text

    def seen_form(self, word: str) -> str:
        """Return a word in lower case if training had it only so."""
        return word.lower() if word not in self._seen and word.lower() in self._seen else word

    def other_form(self, word: str) -> str | None:
        """Return the word that the training targets mostly have in place of a number or a common name, if any."""
        is_replaced = 2 * self._copied[word] < self._seen[word] and (word.isdecimal() or self._seen[word] > 2)
        return self.look_up(word) if is_replaced else None

    def _look_up(self, word: str) -> str | None:
        """Return the target word that goes most closely with a word in the training pairs, if one clearly does."""
        found = (target for source, target in self._pairs if word in source and word in _WORD_OR_DIGITS.findall(source))
        targets, seen = list(itertools.islice(found, _SAMPLED_PAIRS)), self._seen[word]
        counts = Counter(each for target in targets for each in set(_WORD_OR_DIGITS.findall(target)))
        shared = {each: count * seen / len(targets) for each, count in counts.items() if count > 1}
        dice, best = max(((2 * shared[each] / (seen + self._written[each]), each) for each in shared), default=(0, ""))
        return best if dice >= _LEAST_DICE else None


@functools.cache
def _translated_names(language: str) -> set[str]:
    """Return the words in a language's names of countries, languages, months and days."""
    if not localedata.exists(language):
        return set()
    locale = Locale(language)
    tables = (locale.territories, locale.languages, locale.months["format"]["wide"], locale.days["format"]["wide"])
    return {word for table in tables for name in table.values() for word in _WORD_OR_DIGITS.findall(name)}
