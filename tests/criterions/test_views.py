"""Views under fairseq: what they are given, and what the model then sees."""

import pytest
import torch
from fairseq.models.lstm import LSTMModel
from fairseq.utils import convert_padding_direction
from toy_models import (
    DICTIONARY,
    ShiftedSource,
    assert_same_step,
    make_batch,
    make_criterion,
    make_model,
    step,
    with_plan,
)

from ccl_fairseq.core import View, register_view

pytestmark = pytest.mark.usefixtures("registries_as_they_were")


def batch_with_plan(**changes):
    return with_plan(make_batch(), **changes)


def criterion_with_own_view(acts_on, change, **options):
    register_view("mine")(type("Mine", (View,), {"acts_on": acts_on, "strength": 0.5, "change": change}))
    return make_criterion(ccl_view="mine", **options)


def test_substitution_changes_words_only_and_follows_each_sentences_noise():
    batch = batch_with_plan(noise=torch.tensor([0, 2.0] * 4))
    torch.manual_seed(0)
    first, second = make_criterion(ccl_view="substitution", ccl_strength=0.5).two_views(batch)
    is_word, differs = first["src_tokens"] >= DICTIONARY.nspecial, first["src_tokens"] != second["src_tokens"]
    assert not differs[::2].any() and not differs[~is_word].any() and differs[1::2].sum() > 0.8 * is_word[1::2].sum()
    assert (second["src_tokens"][is_word] >= DICTIONARY.nspecial).all()


@pytest.mark.parametrize("plain", [False, True], ids=["fused", "plain"])
@pytest.mark.parametrize("options", [{}, {"kind": LSTMModel, "encoder_hidden_size": 16}], ids=["transformer", "rnn"])
def test_a_view_of_embeddings_equals_the_same_change_of_tokens(plain, options):
    if options:
        options = {**options, "decoder_hidden_size": 16, "decoder_out_embed_dim": 16, "criterion": ""}
    model, batch = make_model(dropout=0, **options), batch_with_plan()
    shifted = ShiftedSource.two_views(None, batch)[1]["src_tokens"]
    if options:  # its encoder moves the padding to the right
        shifted = convert_padding_direction(shifted, DICTIONARY.pad(), left_to_right=True)

    def change(_, source):
        assert torch.equal(source.changeable, shifted >= DICTIONARY.nspecial)
        return model.encoder.embed_tokens(shifted)

    ours = step(criterion_with_own_view("embeddings", change, ccl_plain_loss=plain), model, batch)
    assert_same_step(ours, step(make_criterion(ShiftedSource, ccl_plain_loss=plain), model, batch))


def test_one_view_runs_the_model_once_and_is_twice_the_stock_loss():
    model, batch, rows = make_model(dropout=0), batch_with_plan(views=1), []
    model.encoder.embed_tokens.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    loss = step(make_criterion(), model, batch).loss
    assert max(rows) == 8 and loss.item() == pytest.approx(2 * make_criterion()(model.eval(), batch)[0].item())


def test_the_log_has_each_sentences_alpha():
    model, alpha = make_model(), torch.arange(8.0)
    log = step(make_criterion(), model, batch_with_plan(alpha=alpha)).log
    assert log["loss"].item() == pytest.approx(log["weighted_loss"].item())


@pytest.mark.parametrize(
    ("criterion", "plan", "cause"),
    [
        (lambda: make_criterion(ccl_view="noise"), {}, "must be one of substitution, dropout"),
        (lambda: make_criterion(ShiftedSource, ccl_view="substitution"), {}, "has its own view"),
        (lambda: make_criterion(ccl_strength=0.1), {}, "would ignore --ccl-strength"),
        (lambda: make_criterion(ccl_view="framemask"), {}, "source is text"),
        (lambda: make_criterion(ccl_view="cipher"), {}, "does not load enciphered"),
        (make_criterion, {"noise": 0.5}, "no strength to scale"),
        (lambda: criterion_with_own_view("words", None), {}, "acts_on must be"),
        (lambda: criterion_with_own_view("tokens", lambda _, source: source.values.zero_()), {}, "change a copy"),
        (
            lambda: criterion_with_own_view("embeddings", lambda _, source: source.values[:, 1:]),
            {},
            "the source's shape",
        ),
    ],
)
def test_invalid_settings_are_refused_with_their_cause(criterion, plan, cause):
    with pytest.raises((SystemExit, ValueError), match=cause):
        step(criterion(), make_model(), batch_with_plan(**plan))
