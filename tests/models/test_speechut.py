import argparse
import re
from types import SimpleNamespace

import pytest
import soundfile
import torch
from fairseq.data import Dictionary
from fairseq_runs import PLUGIN, SHARED_DATA, needs_shared, run, train
from hypothesis import given
from hypothesis import strategies as st
from speech_runs import CLIPS, DECODE, FRAMEMASK, SPEECHUT

from ccl_fairseq.models.speechut import SpeechUTModel
from ccl_fairseq.models.speechut.encoder import draw_spans

TEXT_SIDE = {
    f"{stack}_{name}": value
    for stack in ("unit", "decoder")
    for name, value in (("layers", 1), ("ffn_embed_dim", 16), ("attention_heads", 2))
}
SPEECH_SIDE = {
    **{"embed_dim": 16, "conv_dim": 8, "conv_pos": 4, "conv_pos_groups": 2},
    **{"encoder_layers": 1, "encoder_ffn_embed_dim": 16, "encoder_attention_heads": 2},
}
# Our names to the ones in the authors' files.
AUTHORS_NAMES = [
    (r"^encoder\.speech\.(feature_extractor|mask_emb)", r"\1"),
    (r"^encoder\.speech\.feature_norm", "layer_norm"),
    (r"^encoder\.speech\.feature_projection", "post_extract_proj"),
    (r"^encoder\.units\.layer_norm", "unit_encoder.layernorm_embedding"),
    (r"^encoder\.units", "unit_encoder"),
    (r"^encoder\.speech", "encoder"),
    (r"relative_positions", "pos_emb.pe_k"),
]


def dictionary_of(words):
    dictionary = Dictionary()
    for word in words:
        dictionary.add_symbol(word)
    return dictionary


def build_speechut(dictionary=None, **flags):
    data = SimpleNamespace(use_audio_input=True)
    task = SimpleNamespace(data_cfg=data, target_dictionary=dictionary or dictionary_of("abcdefgh"))
    return SpeechUTModel.build_model(argparse.Namespace(**flags), task).eval()


def random_speechut(dictionary=None):
    torch.manual_seed(0)
    model = build_speechut(dictionary, **SPEECH_SIDE, **TEXT_SIDE)
    for parameter in model.parameters():  # the relative positions start at zero
        parameter.data.normal_(std=0.3)
    return model


def random_speech_batch():
    torch.manual_seed(1)
    return torch.randn(2, 9_000), torch.tensor([9_000, 5_000]), torch.randint(4, 12, (2, 30))


def save_as_the_authors_do(model, path, prefix=""):
    weights = {"final_proj.weight": torch.ones(2, 2), "encoder.layers.0.norm_k.weight": torch.ones(8)}
    for name, value in model.state_dict().items():
        for pattern, replacement in AUTHORS_NAMES:
            name = re.sub(pattern, replacement, name)
        weights[name] = value
    state = {"model": {prefix + name: value for name, value in weights.items()}, "cfg": {}}
    torch.save({**state, "task_state": {"text_dictionary": model.decoder.dictionary}}, path)
    return str(path)


@torch.no_grad()
def test_decoding_step_by_step_equals_the_whole_pass():
    model, (speech, lengths, tokens) = random_speechut(), random_speech_batch()
    heard, state = model.encoder(speech, lengths), {}
    steps = [model.decoder(tokens[:, :end], heard, state)[0] for end in range(1, 31)]  # past the table's reach
    torch.testing.assert_close(torch.cat(steps, 1), model(speech, lengths, tokens)[0], atol=1e-4, rtol=0)


@torch.no_grad()
@pytest.mark.parametrize("prefix", ["", "encoder.w2v_model."], ids=["pre-trained", "fine-tuned"])
def test_a_file_in_the_authors_layout_brings_its_sizes_and_weights(tmp_path, prefix):
    model = random_speechut()
    loaded = build_speechut(w2v_path=save_as_the_authors_do(model, tmp_path / "theirs.pt", prefix))
    assert loaded.is_pretrained and torch.equal(loaded(*random_speech_batch())[0], model(*random_speech_batch())[0])


def test_a_file_that_does_not_fit_is_refused(tmp_path):
    path = save_as_the_authors_do(random_speechut(), tmp_path / "theirs.pt")
    with pytest.raises(SystemExit, match="another dictionary"):
        build_speechut(dictionary_of("hgfedcba"), w2v_path=path)
    with pytest.raises(SystemExit, match="--embed-dim 16"):
        build_speechut(w2v_path=path, embed_dim=32)
    torch.save({"model": {}, "code": SimpleNamespace()}, path)
    with pytest.raises(SystemExit, match="holds objects"):
        build_speechut(w2v_path=path)


def test_a_fine_tuned_checkpoint_needs_no_other_file(waveforms, tmp_path):
    model = random_speechut(Dictionary.load(str(waveforms / "spm_st.txt")))
    flags = ["--w2v-path", save_as_the_authors_do(model, tmp_path / "theirs.pt"), "--ccl-duration", 99]
    result = train(waveforms, tmp_path, *flags, "--max-update", 2, method=FRAMEMASK, model=SPEECHUT).ok()
    assert "rescor" in result.log
    (tmp_path / "theirs.pt").unlink()
    flags = [*DECODE, "--max-source-positions", 50_000, "--batch-size", 8, "--path", tmp_path / "checkpoint_last.pt"]
    assert run("generate", waveforms, "--user-dir", PLUGIN, *flags).ok().log.count("\nD-") == CLIPS["tst-COMMON"]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4), st.integers(0, 99))
def test_spans_fall_on_real_frames(lengths, seed):
    torch.manual_seed(seed)
    is_real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    spans = draw_spans(is_real, 0.5, 10)
    assert not (spans & ~is_real).any()
    assert [count > 10 for count in spans.sum(1).tolist()] == [length > 20 for length in lengths]


@torch.no_grad()
def assert_outputs_are_kept(name, speech):
    theirs = pytest.importorskip("transformers").AutoModel.from_pretrained(name).eval()
    ours, _ = build_speechut(speech_encoder=name, **TEXT_SIDE).encoder.speech(speech, torch.tensor([speech.shape[1]]))
    torch.testing.assert_close(ours, theirs(speech).last_hidden_state, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["Wav2Vec2", "Hubert"])
@pytest.mark.parametrize("is_large", [False, True], ids=["base", "large"])
def test_each_kind_of_hugging_face_encoder_keeps_its_outputs(tmp_path, family, is_large):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{family}Config")(
        **{"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24},
        **{"conv_dim": [8] * 7, "num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        **{"conv_bias": is_large, "do_stable_layer_norm": is_large},
        feat_extract_norm="layer" if is_large else "group",
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    model.save_pretrained(tmp_path)
    assert_outputs_are_kept(str(tmp_path), torch.randn(1, 8_000))


@needs_shared("speech")
def test_wav2vec2_base_keeps_its_outputs_on_real_speech():
    samples, _ = soundfile.read(SHARED_DATA / "speech" / "fleurs_en_de" / "fleurs-en-000.ogg", 48_000, dtype="float32")
    assert_outputs_are_kept("facebook/wav2vec2-base-960h", torch.from_numpy(samples / samples.std())[None])
