"""Prompts, what is in the loss, truncation, and what substitution may touch."""

import string

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from llm_runs import CHAT_TEMPLATE, substituted, tiny_model, tiny_tokenizer

from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm.records.prompts import choose_template
from ccl_fairseq.llm.records.record_files import Conversation, Translation
from ccl_fairseq.llm.records.tokenizing import TEXT_MASK, EncodedDataset, Encoder

TOKENIZER = tiny_tokenizer()
ASK = " Write a response that appropriately completes the request.\n\n### Instruction:\n"
PAIR = Translation(1, "German", "English", "Hallo", "Hello")
ALMA = "Translate this from German to English:\nGerman: Hallo\nEnglish:"


def make_encoder(template=None, kind="llama"):
    tokenizer = tiny_tokenizer(kind)
    tokenizer.chat_template = template
    choose_template(tokenizer, "auto")
    return Encoder(tokenizer, causal=kind == "llama")


def make_chat(*texts, **first):
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
    return Conversation(1, [messages[0] | first, *messages[1:]])


def decoded(encoded):
    """Return as text the whole input, what is in the loss, and what may be substituted."""
    ids, labels, text = (encoded.columns[key] for key in ("input_ids", "labels", TEXT_MASK))
    return tuple(TOKENIZER.decode(part.tolist()) for part in (ids, labels[labels != -100], ids[text]))


@pytest.mark.parametrize(
    ("template", "example", "prompt", "expected"),
    [
        (
            None,
            make_chat("Greet.", "Hi"),
            f"<s>Below is an instruction that describes a task.{ASK}Greet.\n\n### Response:",
            ("Hi</s>", "Hi</s>", "Greet."),
        ),
        (
            None,
            make_chat("Add.", "3", input="1 2"),
            "<s>Below is an instruction that describes a task, paired with an input that provides further context."
            f"{ASK}Add.\n\n### Input:\n1 2\n\n### Response:",
            ("3</s>", "3</s>", "Add.1 2"),
        ),
        (None, PAIR, f"<s>{ALMA}", ("Hello</s>", "Hello</s>", "Hallo")),
        (CHAT_TEMPLATE, PAIR, f"<s>{ALMA}", ("Hello</s>", "Hello</s>", "Hallo")),
        (
            CHAT_TEMPLATE,
            make_chat(" user ", "a\n", "c", "assistant", input="b"),
            "<|turn|>user\nuser \n\nb<|end|>\n<|turn|>assistant\na<|end|>\n<|turn|>user\nc<|end|>\n<|turn|>assistant\n",
            ("assistant<|end|>", "a<|end|>assistant<|end|>", "user \n\nbc"),
        ),
    ],
    ids=["alpaca", "alpaca with input", "alma", "alma on a chat model", "chat"],
)
def test_the_prompt_is_out_of_the_loss_and_is_the_one_for_generating(template, example, prompt, expected):
    ending, in_loss, text = expected
    assert decoded(make_encoder(template).for_training(example, 512)) == (prompt + ending, in_loss, text)
    assert TOKENIZER.decode(make_encoder(template).prompt(example)) == prompt


def test_an_encoder_takes_the_prompt_and_its_decoder_the_response():
    assert decoded(make_encoder(kind="t5").for_training(PAIR, 512)) == (f"{ALMA}</s>", "Hello</s>", "Hallo")


CHAT_ENCODER = make_encoder(CHAT_TEMPLATE)
texts = st.lists(st.sampled_from(["a", "é", "你", " x", "</s>", "<|end|>", "{{ 1 }}", "\ue0000\ue001"])).map("".join)


@given(texts, texts)
def test_users_text_stays_text(question, answer):
    encoded = CHAT_ENCODER.for_training(make_chat(question, answer), 4096)
    assert decoded(encoded)[1:] == (answer.strip() + "<|end|>", question.strip())
    assert [token for token in encoded.columns["input_ids"] if token < 5] == [3, 4, 3, 4]


@given(st.integers(1, 60), st.integers(0, 60), st.integers(40, 100))
def test_truncation_keeps_the_template_and_counts_what_it_cuts(prompt, response, max_length):
    example = make_chat("q" * prompt, "a" * response)
    whole, cut = (CHAT_ENCODER.for_training(example, length) for length in (512, max_length))
    length, kept = len(whole.columns["input_ids"]), len(cut.columns["input_ids"])
    assert kept == min(length, max_length) == length - cut.prompt_tokens_cut - cut.response_tokens_cut
    text, in_loss, _ = decoded(cut)
    assert in_loss and decoded(whole)[1].startswith(in_loss) and "<|end|>\n<|turn|>assistant\n" in text


@pytest.mark.parametrize(
    ("template", "length", "message"),
    [
        (None, 50, "template alone fills --max_length 50"),
        ("{{ messages[-1].content }}", 512, "leaves out one of its messages"),
        ("{% for m in messages %}{{ m.content | upper }}</s>{% endfor %}", 512, "rewrites one of its messages"),
        ("{{ raise_exception('No.') }}", 512, r"refuses it \(No.\)"),
    ],
)
def test_a_template_that_cannot_hold_the_example_is_refused(template, length, message):
    with pytest.raises(CCLError, match=message):
        make_encoder(template).for_training(make_chat("a", "b"), length)


def test_a_chat_templates_end_of_turn_stops_generation():
    assert CHAT_ENCODER.prompter.stop_tokens(tiny_model().generation_config) == [2, 4]


def test_substitution_touches_the_users_prompt_alone_and_always_something():
    batch = {
        "input_ids": [1, 10, 11, 3, 12, 13, 14, 15, 16, 0],
        "labels": [-100, -100, -100, -100, -100, 13, -100, 15, -100, -100],
        "attention_mask": [1] * 9 + [0],
        TEXT_MASK: [True, False, *[True] * 8],
    }
    changed = substituted(tiny_model(), TOKENIZER, batch, 0.01, range(300), seed=1) != torch.tensor(batch["input_ids"])
    assert changed.any(0).nonzero()[:, 0].tolist() == [2, 4, 6]
    assert changed.any(1).sum() >= 295  # a draw is the token itself once in 256


def test_substitution_has_its_rate_and_draws_ordinary_tokens_uniformly():
    example = {"input_ids": [10] * 2001, "labels": [-100] * 2000 + [10]}
    views = substituted(tiny_model(vocab_size=300), TOKENIZER, example, 0.01, range(500), seed=1)
    drawn = views[views != 10]
    assert len(drawn) / (500 * 2000) == pytest.approx(0.01, rel=0.05)
    assert set(drawn.tolist()) == set(range(5, 261)) - {10} and drawn.bincount().max() < 2 * len(drawn) / 255


def test_characters_that_the_tokeniser_lacks_are_reported(tmp_path, caplog):
    from transformers import T5Tokenizer

    letters = [(letter, -1.0) for letter in "▁:" + string.ascii_letters]
    tokenizer = T5Tokenizer(vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *letters], extra_ids=0)
    pairs = [PAIR, PAIR._replace(record=2, source="你好"), PAIR._replace(record=3, response="a</s>b")]
    dataset = EncodedDataset(tmp_path, pairs, Encoder(tokenizer, causal=False), 512, "Training")
    assert (
        "2 records have characters that the tokeniser lacks, which become its unknown token (record 2, 3)"
        in caplog.text
    )
    assert dataset[2]["labels"].tolist().count(tokenizer.eos_token_id) == 1
