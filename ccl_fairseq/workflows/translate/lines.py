"""The way of a line of text through any model.

It is split into sentences, and their items are set aside. Each hypothesis is checked. If all fail, the model searches
again with something standing in for what it lost, and what is still missing is put back by alignment.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from ...data.images.image_lists import Caption
from ...data.verbatim import find_verbatim
from .backend import Hypothesis, TextBackend
from .checking import Draft, check, complete
from .clauses import join_clauses, split_clauses
from .doubts import Translation, judge
from .items import Finder
from .sentence import Reading, Sentence
from .spelling import UNWRITTEN, is_in_capitals
from .splitting import halve, join_parts, split_sentences

_LINES_AT_ONCE = 5_000
_MOST_ITEMS, _MOST_CHARACTERS = 64, 20_000  # of a sentence; aligning more would be slow
_UNSURE = -0.7  # a mean log-probability
_SHORT_LINE = 60  # characters; in such a line even a slightly shorter translation has lost a sentence


class LineTranslator:
    """Translates clean lines. A line or a sentence that `memory` has gets the translation that is stored there."""

    def __init__(self, backend: TextBackend, finders: Sequence[Finder], memory: Mapping[str, str]) -> None:
        self._backend, self._finders, self._memory = backend, finders, memory
        self._stand_ins = functools.cache(self._try_stand_ins)

    def translate(
        self, lines: Sequence[str], n_best: int = 1, photographs: Sequence[Path] = ()
    ) -> Iterator[Translation]:
        words = self._backend.words
        for start in range(0, len(lines), _LINES_AT_ONCE):
            some = lines[start : start + _LINES_AT_ONCE]
            rows = [[line] if line in self._memory else split_sentences(line, words.source) for line in some]
            found = self._translate_rows(rows, n_best, photographs[start:])
            several = [] if photographs else [at for at, row in enumerate(rows) if self._does_better_whole(row)]
            for at, whole in zip(several, self._translate_rows([[some[at]] for at in several], n_best), strict=True):
                has_all = len(split_sentences(whole.text, words.target)) >= len(rows[at])
                if has_all or len(whole.text) >= (0.9 if len(some[at]) < _SHORT_LINE else 0.6) * len(found[at].text):
                    found[at] = whole
            yield from found

    def _does_better_whole(self, row: list[str]) -> bool:
        """Return whether the model was trained on lines of several sentences, and can take this one."""
        is_plain = len(row) > 1 and not any(is_in_capitals(text) or text in self._memory for text in row)
        return is_plain and self._backend.words.reads_several_sentences and bool(self._prepare(join_parts(row)))

    def _translate_rows(
        self, rows: list[list[str]], n_best: int, photographs: Sequence[Path] = ()
    ) -> list[Translation]:
        """Return one translation for each row of sentences."""
        prepare = functools.cache(self._prepare)
        parts = [
            [part for text in row for part in ([text] if text in self._memory else halve(text, prepare))]
            for row in rows
        ]
        asked = [(at, part) for at, row in enumerate(parts) for part in row if part not in self._memory]
        seen = [photographs[at] for at, _ in asked if photographs]
        found = iter(self._translate_sentences([*filter(None, (prepare(part) for _, part in asked))], n_best, seen))
        results = []
        for row, texts in zip(rows, parts, strict=True):
            done = [Translation(self._memory[text]) if text in self._memory else next(found) for text in texts]
            results.append(join_translations(done, n_best, ("too long",) * (len(texts) > len(row))))
        return results

    def _prepare(self, text: str) -> Sentence | None:
        """Return a text as a sentence, or None if it is too long for the model and can be cut."""
        if len(text) > _MOST_CHARACTERS or len(find_verbatim(text)) > _MOST_ITEMS:
            return None
        sentence = Sentence(text, self._backend, self._finders)
        return sentence if len(text) == 1 or self._backend.fits(sentence.read(self._stand_ins).text) else None

    def _translate_sentences(
        self, sentences: Sequence[Sentence], n_best: int, photographs: Sequence[Path] = ()
    ) -> list[Translation]:
        drafts: list[list[Draft]] = [[] for _ in sentences]

        def search(readings: Mapping[int, Reading], is_strict: bool = False) -> None:
            seen = [photographs[index] for index in readings if photographs]
            found = self._search([each.text for each in readings.values()], is_strict, seen)
            for (index, reading), hypotheses in zip(readings.items(), found, strict=True):
                for hypothesis in hypotheses:
                    drafts[index].append(check(sentences[index], reading, hypothesis))
                    if not drafts[index][-1].faults and n_best == 1:
                        break
                drafts[index].sort(key=lambda draft: draft.faults)

        search({index: each.read(self._stand_ins) for index, each in enumerate(sentences) if each.has_words})
        again: tuple[dict[int, Reading], dict[int, Reading]] = ({}, {})
        for index, (sentence, found) in enumerate(zip(sentences, drafts, strict=True)):
            if found and self._is_worth_another_search(found[0]):
                reading = sentence.read(self._stand_ins, found[0].lost)
                if self._backend.fits(reading.text):
                    again[sentence.is_label or UNWRITTEN in found[0].hypothesis.text][index] = reading
        search(again[False])
        search(again[True], is_strict=True)

        inner = list({each.enclosed(pair): None for each in sentences if each.has_words for pair in each.pairs})
        enclosed = dict(zip(inner, (each.text for each in self.translate(inner)), strict=True))
        results = []
        for sentence, found in zip(sentences, drafts, strict=True):
            tried: Sequence[Draft | None] = found[: 2 * n_best - 1] or (None,)  # spare ones, as some come out alike
            best, *others = (complete(sentence, draft, enclosed) for draft in tried)
            results.append(judge(sentence, tried[0], best)._replace(alternatives=tuple(others)))
        return results

    def _is_worth_another_search(self, best: Draft) -> bool:
        """Return whether a draft has faults that a search may cure. Stand-ins do not help a model that is lost."""
        is_lost = best.faults >= 2 and best.hypothesis.log_probability < _UNSURE and not self._backend.slots
        return best.faults >= 1 and not is_lost

    def _search(
        self, texts: Sequence[str], is_strict: bool = False, photographs: Sequence[Path] = ()
    ) -> list[list[Hypothesis]]:
        """Return each text's hypotheses, best first. A repeated clause is searched once, unless the model samples."""
        rows = [split_clauses(text, self._backend.clause_words) for text in texts]
        keys = [
            [
                (Caption(clause, photographs[at]) if photographs else clause, at * self._backend.samples)
                for clause in row
            ]
            for at, row in enumerate(rows)
        ]
        asked = list(dict.fromkeys(itertools.chain(*keys)))
        answers = self._backend.translate([text for text, _ in asked], is_strict) if asked else []
        found = dict(zip(asked, answers, strict=True))
        return [
            join_clauses(row, [found[key] for key in own], self._backend.words)
            for row, own in zip(rows, keys, strict=True)
        ]

    def _try_stand_ins(self) -> list[str]:
        """Return numbers and names that the model copies, to stand in for items where it has learned no slots."""
        likely = list(filter(self._backend.knows, self._backend.words.likely_copied()))
        if self._backend.words.is_pretrained:
            return likely
        found = self._search(likely)
        return [
            each for each, (best, *_) in zip(likely, found, strict=True) if each in best.text.replace(".", " ").split()
        ]


def join_translations(parts: Sequence[Translation], n_best: int = 1, flags: tuple[str, ...] = ()) -> Translation:
    """Return the translation of a line, given those of its parts. An alternative changes each part that has one."""
    text = join_parts(each.text for each in parts)
    flags = tuple(dict.fromkeys(itertools.chain(flags, *(each.flags for each in parts))))
    ranks = range(max((len(each.alternatives) for each in parts), default=0))
    others = dict.fromkeys(join_parts([*each.alternatives[rank:], each.text][0] for each in parts) for rank in ranks)
    confidence = fmean(each.confidence for each in parts) if parts else 1.0
    return Translation(text, confidence, flags, tuple(each for each in others if each != text)[: n_best - 1])
