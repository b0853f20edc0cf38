"""The Transformer without its padding against the same model with it, mask for mask."""

import pytest
import torch
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.sequence_generator import SequenceGenerator
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from toy_models import DICTIONARY, assert_same_step, make_batch, make_criterion, make_model, step

from ccl_fairseq.kernels import cpu, products
from ccl_fairseq.kernels.fairseq_layers import decoding_faster, sped_up
from ccl_fairseq.kernels.packed import decoding, packing, transformer
from ccl_fairseq.kernels.packed.attention import attend
from ccl_fairseq.kernels.packed.packing import Packing

pytestmark = pytest.mark.skipif(packing.library(torch.float32) is None, reason="needs a C compiler")


def packed_and_padded_steps(model, monkeypatch, batch=None, **options):
    """Return a step that may be packed and one that is padded, and whether the first was packed."""
    calls, forward, steps = [], transformer.forward, []
    monkeypatch.setattr(transformer, "forward", lambda *args, **kwargs: calls.append(1) or forward(*args, **kwargs))
    for can_pack in (transformer.can_pack, lambda _: False):
        monkeypatch.setattr(transformer, "can_pack", can_pack)
        with sped_up(model, True):
            steps.append(step(make_criterion(**options), model, batch or make_batch()))
    return steps, len(calls) > 1  # the first is its trial


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dropout": 0.0, "attention_dropout": 0.3, "activation_dropout": 0.2},
        {"encoder_normalize_before": True, "decoder_normalize_before": True, "activation_fn": "gelu"},
        {"layernorm_embedding": True, "encoder_learned_pos": True, "decoder_learned_pos": True},
        {"no_token_positional_embeddings": True, "no_scale_embedding": True},
        {"adaptive_softmax_cutoff": "8,16", "criterion": "ccl_rdrop"},
    ],
    ids=lambda options: next(iter(options), "default"),
)
@pytest.mark.parametrize("filler", [1, 32])
def test_a_packed_step_equals_the_padded_one(options, filler, monkeypatch):
    monkeypatch.setattr(transformer, "filler_multiple", lambda _: filler)
    steps, was_packed = packed_and_padded_steps(make_model(**options), monkeypatch, report_accuracy=True)
    assert was_packed
    assert_same_step(*steps)
    torch.testing.assert_close(steps[0].log, steps[1].log, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("options", [{}, {"decoder_normalize_before": True, "decoder_learned_pos": True}])
def test_validation_decodes_as_fairseq_does(beam, options, monkeypatch):
    model, batch, steps, one_step = make_model(**options), make_batch(), [], decoding._step
    monkeypatch.setattr(
        decoding, "_step", lambda *args, **kwargs: steps.append(len(args[1])) or one_step(*args, **kwargs)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):  # until its sentences end at different steps
        with sped_up(model, True):
            step(make_criterion(), model, batch)
        optimizer.step()
    generator, found = SequenceGenerator([model], DICTIONARY, beam_size=beam, max_len_b=14), []
    for enabled in (True, False):
        with sped_up(model, enabled), decoding_faster(generator):
            beams = generator.generate([model], batch)
        found.append([(each["tokens"], each["score"]) for sentence in beams for each in sentence])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    assert steps[0] == 8 * beam > steps[-1]


def test_onednns_products_give_the_same_step(monkeypatch):
    if not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("needs oneDNN")
    monkeypatch.setattr(products, "onednn_is_faster", lambda: True)
    assert_same_step(*packed_and_padded_steps(make_model(), monkeypatch)[0])


def test_in_bf16_the_packed_step_is_as_near_to_fp32_as_the_padded_one(monkeypatch):
    model = make_model().bfloat16()
    with sped_up(wide := make_model().bfloat16().float(), True):
        exact = torch.cat([grad.flatten() for grad in step(make_criterion(), wide, make_batch()).grads])
    steps, was_packed = packed_and_padded_steps(model, monkeypatch)
    packed, padded = ((torch.cat([grad.flatten() for grad in each.grads]) - exact).norm() for each in steps)
    assert was_packed and packed < 1.5 * padded and packed < 0.05 * exact.norm()


@pytest.mark.parametrize(
    "options",
    [
        {"checkpoint_activations": True},
        {"decoder_layerdrop": 0.2},
        {"quant_noise_pq": 0.1},
        {"cross_self_attention": True},
        {"scale_attn": True},
        {"no_cross_attention": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_model_with_other_parts_keeps_its_own_forward_pass(options):
    assert transformer.can_pack(make_model()) and not transformer.can_pack(make_model(**options))


def test_an_edited_fairseq_keeps_its_own_forward_pass(monkeypatch, caplog):
    model = make_model()
    model.encoder.layers[0].adapter = torch.nn.Linear(16, 16)
    assert not transformer.can_pack(model)
    monkeypatch.setattr(TransformerEncoderLayerBase, "residual_connection", lambda _, x, residual: residual + x / 2)
    assert_same_step(*packed_and_padded_steps(make_model(), monkeypatch)[0])
    assert "is not the stock one" in caplog.text


def test_a_hook_or_padding_at_a_counted_position_prevents_packing(monkeypatch):
    model, batch = make_model(), make_batch()
    with model.decoder.layers[0].fc1.register_forward_hook(lambda *_: None):
        assert not transformer.can_pack(model)
    batch["net_input"]["prev_output_tokens"][0, 1] = DICTIONARY.pad()
    assert not packed_and_padded_steps(model, monkeypatch, batch)[1]


@settings(max_examples=40)
@given(
    lengths=st.lists(st.tuples(*[st.sampled_from([1, 3, 4, 15, 16, 17, 33, 70])] * 2), min_size=1, max_size=3),
    size=st.sampled_from([1, 8, 16, 20, 64]),
    causal=st.booleans(),
    threads=st.sampled_from([1, 2]),
)
def test_packed_attention_equals_torchs_at_awkward_sizes(lengths, size, causal, threads):
    torch.manual_seed(0)
    counts = torch.tensor(lengths).T[[0, 0 if causal else 1]]
    queries, keys = (Packing(torch.arange(each.max()) < each[:, None]) for each in counts)
    leaves = [torch.randn(rows, 3 * size).requires_grad_() for rows in (queries.tokens, keys.tokens, keys.tokens)]
    torch.set_num_threads(threads)
    ours = attend(leaves[0], torch.cat(leaves[1:], 1), queries, keys, 3, causal, 0.0)
    torch.set_num_threads(1)
    heads = (leaf.view(-1, 3, size).transpose(0, 1) for leaf in leaves)
    sentences = zip(*(each.split(n.tolist(), 1) for each, n in zip(heads, counts[[0, 1, 1]], strict=True)), strict=True)
    theirs = torch.cat([scaled_dot_product_attention(*each, is_causal=causal) for each in sentences], 1)
    results = [(out, torch.autograd.grad(out.sin().sum(), leaves)) for out in (ours, theirs.transpose(0, 1).flatten(1))]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_the_number_of_threads_changes_no_bit_between_the_products(monkeypatch):
    monkeypatch.setattr(products, "library", lambda _: None)  # its threads each sum a part of a weight's gradient
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        with sped_up(model := make_model(), True):
            results.append(step(make_criterion(), model, make_batch([*range(8)] * 9)).grads)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_c_is_compiled_once_for_each_processor_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    source, runs, run = tmp_path / "one.c", [], cpu.subprocess.run
    source.write_text("int one(void) { return 1; }")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cpu.subprocess, "run", lambda *args, **kwargs: runs.append(1) or run(*args, **kwargs))

    def compilations():
        assert cpu.load_library(source, "a test").one() == 1
        return len(runs)

    assert compilations() == 1
    next(tmp_path.glob("ccl-fairseq/*.so")).write_bytes(b"torn")
    assert (compilations(), compilations()) == (2, 2)
    monkeypatch.setattr(cpu, "description", lambda: {"model": "another"})
    assert compilations() == 3
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))  # no folder can be made there
    assert (compilations(), compilations()) == (4, 5)
