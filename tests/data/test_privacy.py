"""A learned vocabulary gives no row of its training text away."""

import itertools

import pytest

from ccl_fairseq.data.subwords.privacy import revealing_pieces
from ccl_fairseq.data.subwords.sentence_pieces import learn_scratch_pieces, learn_sentence_pieces
from ccl_fairseq.data.synthetic import synthetic_pairs

PAIRS = synthetic_pairs(200)
SECRET = ("Ms Wxyzzyq owes us for the roof", "Wxyzzyq suldas al ni pro tegmento")
LANGUAGES = [f"Wxyzzyq {text}" for text in ("owes us for it", "suldas al ni", "nous doit bien", "schuldet Geld")]
LANGUAGES += ["deve molto a noi Wxyzzyq", "on meille velkaa Wxyzzyq"]


def learn_subwords(rows, size=140, model_type="bpe"):
    return learn_sentence_pieces([*rows, *PAIRS], 1, size, 1, model_type, may_shrink=True)


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([("Wxyzzyq " * 30, "Wxyzzyq " * 30)], id="one row"),
        pytest.param([SECRET, SECRET[::-1]] * 30, id="repeats"),
        pytest.param([(f"{n}. {SECRET[0]} {PAIRS[n][0][-4:]}!", SECRET[1].upper()) for n in range(60)], id="near"),
        pytest.param([(SECRET[0], target) for _, target in PAIRS[:60]], id="one source"),
        pytest.param(list(itertools.permutations(LANGUAGES, 2)), id="six languages"),
    ],
)
def test_a_name_from_one_row_is_in_no_subword(rows, model_type):
    subwords = learn_subwords(rows, model_type=model_type)
    assert [piece for piece in subwords.pieces if len(piece) > 1 and ("W" in piece or "zz" in piece)] == []
    assert "".join(subwords.pieces[index - 4] for index in subwords.encode(["Wxyzzyq"])[0]) == "▁Wxyzzyq"


def test_a_common_name_is_a_subword_and_a_common_long_number_is_not():
    rows = [(f"{source} Wxyzzyq 73915528", target) for source, target in PAIRS]
    pieces = learn_subwords(rows).pieces
    assert "▁Wxyzzyq" in pieces and len(pieces) == 140 - 4
    assert 2 <= max(sum(map(str.isdigit, piece)) for piece in pieces) <= 3


def test_an_existing_models_revealing_pieces_are_named():
    rows = [*[SECRET] * 30, *PAIRS]
    model = learn_scratch_pieces([sentence for row in rows for sentence in row], 300)
    found = revealing_pieces(model, rows)
    assert "▁Wxyzzyq" in found and {"▁hundo", "▁the", "W"} <= set(model.pieces) - found
