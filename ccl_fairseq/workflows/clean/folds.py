"""Two halves of a corpus, so that each can be judged by a model that trained on the other."""

import random
from collections import defaultdict
from collections.abc import Sequence

from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...data.pairs.reading import Pair, sentence_key


def make_folds(pairs: Sequence[Pair], seed: int) -> tuple[list[int], list[int]]:
    """Each fold's rows, shuffled. Pairs that share a sentence are in one fold, or a model could know them by heart."""
    nodes: dict[str, int] = {}
    sources, targets = (
        [nodes.setdefault(sentence_key(side), len(nodes)) for side in sides]
        for sides in ((pair.source for pair in pairs), (pair.target for pair in pairs))
    )
    graph = coo_array(([True] * len(pairs), (sources, targets)), (len(nodes), len(nodes)))
    by_label = defaultdict(list)
    for row, label in enumerate(connected_components(graph, directed=False)[1][sources].tolist()):
        by_label[label].append(row)
    groups, shuffle = list(by_label.values()), random.Random(seed).shuffle
    shuffle(groups)
    folds: tuple[list[int], list[int]] = ([], [])
    for rows in sorted(groups, key=len, reverse=True):
        min(folds, key=len).extend(rows)
    for fold in folds:
        shuffle(fold)
    return folds
