"""What BLEU and chrF hardly notice: lost numbers, names and placeholders, and lines that repeat themselves."""

from collections import Counter
from collections.abc import Sequence

from ...data.verbatim import count_verbatim, find_capitalised, find_names, repeats_itself

Shares = dict[str, dict[str, int]]  # under each key of LABELS, a "count" and what it is "of"
LABELS = {f"{kind}_kept": f"{kind.capitalize()} kept" for kind in ("numbers", "names", "placeholders")}
LABELS["lines_repeating"] = "Lines that repeat themselves"


def count_shares(translations: Sequence[str], references: Sequence[str], sources: Sequence[str] = ()) -> Shares:
    """Count the lines that repeat themselves and, given the sources, what was kept of what they and references share.

    Example:
        >>> count_shares(["Ana zahlt 9400."], ["Ana zahlt 93.400."], ["Ana pays 93,400."])["numbers_kept"]
        {'count': 0, 'of': 1}
    """
    shares = {key: {"count": 0, "of": 0} for key in LABELS if sources}
    for source, reference, translation in zip(sources, references, translations, strict=True) if sources else ():
        if shared := _items(source, find_names(source)):
            shared &= _items(reference)
            for total, items in (("of", shared), ("count", shared & _items(translation))):
                for kind, _ in items.elements():
                    shares[f"{kind if kind in ('number', 'name') else 'placeholder'}s_kept"][total] += 1
    repeating = sum(map(repeats_itself, translations, references))
    return shares | {"lines_repeating": {"count": repeating, "of": len(translations)}}


def _items(text: str, names: Sequence[str] | None = None) -> Counter[tuple[str, str]]:
    """Count a text's items by kind and spelling. Unless `names` is given, any capitalised word may be a name."""
    names = [word[0] for word in find_capitalised(text)] if names is None else names
    return count_verbatim(text) + Counter(("name", name) for name in names)


def format_shares(shares: Shares) -> dict[str, str]:
    """Return each share that is of anything, as in {"Names kept": "75.0% of 8"}."""
    return {
        LABELS[key]: f"{each['count'] / each['of']:.1%} of {each['of']:,}" for key, each in shares.items() if each["of"]
    }
