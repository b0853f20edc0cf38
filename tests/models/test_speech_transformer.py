"""Our speech model: its fast path, its independence of the batch, and its CTC losses."""

from argparse import Namespace
from unittest.mock import Mock

import pytest
import torch
from fairseq import tasks
from fairseq.models import ARCH_CONFIG_REGISTRY
from fairseq_runs import checkpoint, train
from speech_runs import OWN, RDROP

from ccl_fairseq.kernels.packed import transformer
from ccl_fairseq.kernels.packed.packing import Packing
from ccl_fairseq.models.speech_transformer import CTCHead, _Depthwise
from ccl_fairseq.tasks.datasets import _at_speed
from ccl_fairseq.workflows.model.fairseq_model import load_checkpoint
from ccl_fairseq.workflows.model.finding import Checkpoint
from ccl_fairseq.workflows.translate.fairseq_search import FairseqSearch, RescoringSearch

LENGTHS = torch.tensor([61, 38, 5])


@pytest.fixture(scope="module")
def model(filterbanks):
    args = Namespace(task="ccl_speech_to_text", data=str(filterbanks), config_yaml="config_st.yaml")
    vars(args).update(arch="ccl_speech_transformer", max_source_positions=6000, max_target_positions=100)
    vars(args).update(encoder_embed_dim=16, encoder_layers=3, transcript_ctc=0.5, translation_ctc=0.3)
    ARCH_CONFIG_REGISTRY[args.arch](args)
    torch.manual_seed(0)
    return tasks.setup_task(args).build_model(args).eval()


def test_a_clip_gives_the_same_alone_in_a_batch_and_on_the_fast_path(model):
    frames = torch.randn(3, 61, 80) * (torch.arange(61) < LENGTHS[:, None])[..., None]
    written = torch.randint(4, 20, (3, 6))
    together = model(frames, LENGTHS, written)[0]
    for row, length in enumerate(LENGTHS):
        alone = model(frames[[row], :length], LENGTHS[[row]], written[[row]])[0]
        torch.testing.assert_close(alone[0], together[row], atol=1e-4, rtol=0)
    assert model.encoder.transcript_head and transformer.can_pack(model)
    torch.testing.assert_close(transformer.forward(model, frames, LENGTHS, written)[0], together, atol=1e-4, rtol=0)


def test_a_run_starts_from_another_encoder_and_opens_without_it(filterbanks, tmp_path):
    def run(name, *flags):
        return train(filterbanks, tmp_path / name, "--max-update", 1, *flags, method=RDROP, model=OWN)

    run("first").ok()
    start = tmp_path / "first" / "checkpoint_last.pt"
    flags = ["--load-pretrained-encoder-from", start, "--seed", 2, "--lr", 1e-12]
    run("second", *flags).ok()
    first, second = (checkpoint(tmp_path / name)["model"] for name in ("first", "second"))
    kept = {name for name in first if torch.allclose(first[name], second[name], atol=1e-6)}
    assert kept >= {name for name in first if name.startswith("encoder")} and "decoder.layers.0.fc1.weight" not in kept
    assert "differs in" in run("wider", *flags, "--encoder-embed-dim", 32).refusal()
    start.unlink()
    assert str(start) in run("lost", *flags).refusal()
    load_checkpoint(Checkpoint(tmp_path / "second" / "checkpoint_last.pt", filterbanks))


def test_ctc_puts_what_it_hears_before_the_decoders_favourite(model, monkeypatch):
    dictionary, encoder = model.decoder.dictionary, model.encoder
    heard = torch.full([len(dictionary)], -30.0).index_fill(0, torch.tensor([0, 5]), 0)  # the blank, and one subword
    monkeypatch.setattr(encoder.translation_head, "forward", lambda rows, _: heard.expand(len(rows), -1))
    right, invented, too_long = ([dictionary[5]], -2.0), ([dictionary[6]], -0.1), ([dictionary[5]] * 9, 0.0)
    monkeypatch.setattr(FairseqSearch, "search", lambda *_: [[too_long, invented, ([], -99.0), right]] * 3)
    task = Mock(target_dictionary=dictionary, build_generator=lambda *_: Mock(len_penalty=1))
    search = RescoringSearch(Mock(task=task, model=model), 1, "cpu")
    found = search.search({"src_tokens": torch.zeros(3, 61, 80), "src_lengths": LENGTHS}, 10)
    assert found == [[right, invented, ([], -99.0), too_long]] * 3


def test_the_convolution_has_the_right_gradients():
    line, kernels = (torch.randn(size, dtype=torch.float64, requires_grad=True) for size in ((9, 2), (15, 2)))
    assert torch.autograd.gradcheck(_Depthwise.apply, (line, kernels))


def test_ctc_leaves_out_clips_with_no_labels_or_too_many():
    packing, log_probs = Packing(torch.ones(3, 2, dtype=torch.bool)), torch.full((6, 2), 0.5).log()
    loss = CTCHead(1, 2, 0.5).loss(log_probs, packing, torch.ones(3, 3, dtype=torch.long), torch.tensor([1, 0, 3]))
    assert float(loss) == pytest.approx(-0.5 * torch.tensor(0.75).log().item())  # 3 of the 4 paths spell the label


def test_a_change_of_speed_shortens_a_tone_and_raises_it():
    tone = torch.zeros(110, 80).index_fill(1, torch.tensor(40), 1)
    faster = _at_speed(tone, 1.1, 1.1)
    assert len(faster) == 100 and faster.argmax(1).unique().tolist() == [42]
    torch.testing.assert_close(_at_speed(tone, 1, 1), tone, atol=1e-4, rtol=0)
