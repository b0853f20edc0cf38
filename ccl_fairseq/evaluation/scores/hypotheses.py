"""A system's translations, from a plain file or from what fairseq-generate printed."""

import re
from collections import Counter
from pathlib import Path

from ...errors import CCLError, note
from ...files import read_lines
from ...files.json_values import object_in_line

# S is the source, T the target, H a hypothesis, and D that hypothesis after fairseq's post-processing.
_FAIRSEQ_LINE = re.compile(r"([STHD])-(\d{1,18})(?:\t(.*))?", re.DOTALL)
_SCORE = re.compile(r"-?(\d+\.\d+(e-\d+)?|inf|nan)(\t|$)")
_MARKUP = re.compile(r"<\?xml |<(refset|tstset|srcset|mteval|dataset)\b|<seg id=")
_JSON_ARRAY = re.compile(r'\[\s*(\{\s*"|"[^"]*"\s*[,\]]).*\]', re.DOTALL)


def read_sentences(path: Path) -> list[str]:
    """A sentence a line. A file in another format would be scored with its keys and tags."""
    lines = list(read_lines(path))
    written = [line.strip() for line in lines if line.strip()]
    if written and (
        all(map(object_in_line, written)) or _JSON_ARRAY.fullmatch("".join(written[:3] + written[3:][-1:]))
    ):
        raise CCLError(f"{path} holds JSON; give plain text, a sentence a line, as ccl generate writes without --json.")
    if written and _MARKUP.match(written[0]):
        raise CCLError(f"{path} holds XML or SGML; give plain text, a sentence a line.")
    if len(written) > 1 and all("\t" in line and not _FAIRSEQ_LINE.match(line) for line in written):
        note(f"Every line of {path} holds a tab, as a table's does; the whole line is taken for the sentence.")
    return lines


def read_hypotheses(path: Path, expected: int, *, blank_at_end: int = 0) -> list[str]:
    """`expected` is the reference's number of lines, which fairseq's sentence ids must cover up to its last text."""
    lines = read_sentences(path)
    tagged = [(found[1], int(found[2]), found[3] or "") for line in lines if (found := _FAIRSEQ_LINE.fullmatch(line))]
    kinds = {kind for kind, _, text in tagged if kind in "HD" and _SCORE.match(text)}
    if kinds:
        last = max(index for _, index, _ in tagged)
        return _in_order(
            path, tagged, "D" if "D" in kinds else "H", min(expected, max(expected - blank_at_end, last + 1))
        )
    if any("| fairseq_cli.generate |" in line for line in lines):
        raise CCLError(
            f"{path} is fairseq-generate's log but holds no translation; run it to its end, without --quiet."
        )
    if lines and all("\t" in line and _SCORE.match(line) for line in lines):
        raise CCLError(f"Each line of {path} starts with a model's score; give fairseq-generate's whole output.")
    return lines


def _in_order(path: Path, tagged: list[tuple[str, int, str]], kind: str, expected: int) -> list[str]:
    best: dict[int, str] = {}
    previous = None
    repeated = [index for index, count in Counter(i for tag, i, _ in tagged if tag == "S").items() if count > 1]
    for index, text in ((index, text) for tag, index, text in tagged if tag == kind):
        # Under --nbest a sentence's hypotheses follow each other, the best first.
        if index in best and index != previous:
            repeated.append(index)
        best.setdefault(index, text.partition("\t")[2])
        previous = index
    if repeated:
        raise CCLError(f"{path} translates sentence {repeated[0]} twice, as two runs in one file do; give one run.")
    if max(best) >= expected:
        raise CCLError(
            f"{path} has sentence ids up to {max(best):,} and the reference has {expected:,} lines; "
            "give the reference of the split that was translated."
        )
    if missing := sorted(set(range(expected)) - best.keys()):
        raise CCLError(
            f"{path} lacks {len(missing):,} of the reference's {expected:,} sentences (ids {listed(missing)}); check "
            "that the reference is this split's, and run fairseq-generate to its end with --user-dir ccl_fairseq "
            "and without --skip-invalid-size-inputs-valid-test."
        )
    return [best[index] for index in range(expected)]


def listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
