"""No command runs code that a model's folder or a checkpoint names."""

import io
import json
import pickle

import pytest
import torch
from fairseq_runs import ccl, ccl_refusal
from llm_runs import alpaca_records, tiny_model, trained, write_records, write_tiny_model

from ccl_fairseq.errors import CCLError


@pytest.fixture
def trace(tmp_path):
    """The file that the model's code would create."""
    return tmp_path / "ran"


@pytest.fixture
def model(tmp_path, trace):
    """The folder of a tiny model with Python files that create `trace` if they are run."""
    folder = write_tiny_model(tmp_path / "model")
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text(f"open({str(trace)!r}, 'w').close()\n")
    return folder


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def generate_args(model):
    return "generate", "--model", model, "--prompt", "a", "--max_new_tokens", 1


def test_a_model_that_needs_its_own_code_is_refused_whatever_the_input_says(model, trace, tmp_path, monkeypatch):
    update_json(model / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    monkeypatch.setattr("sys.stdin", io.StringIO("yes\n" * 9))
    data = write_records(tmp_path / "data", alpaca_records(3))
    for command in (
        generate_args(model),
        ["finetune", "--model", model, "--data", data, "--output_dir", tmp_path / "run"],
    ):
        assert "needs Python code of its own" in ccl_refusal(*command)
    assert not trace.exists()


def test_a_known_model_loads_without_the_code_that_it_offers(model, trace):
    update_json(model / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    update_json(model / "tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.Tokenizer"]})
    update_json(model / "generation_config.json", custom_generate=str(model), trust_remote_code=True)
    ccl(*generate_args(model))
    assert not trace.exists()


def test_a_chat_template_cannot_reach_python(model, trace):
    (model / "chat_template.jinja").write_text(f"{{{{ cycler.__init__.__globals__.os.mkdir({str(trace)!r}) }}}}")
    assert "chat template refuses it" in ccl_refusal(*generate_args(model))
    assert not trace.exists()


class CreatesFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("place", ["index", "value"])
def test_shards_that_name_code_are_refused(place, trace, tmp_path):
    from torch.distributed import checkpoint

    settings, folder = {"save_strategy": "steps", "save_steps": 1, "max_steps": 1}, tmp_path / "checkpoint-1"
    trained(tmp_path, tiny_model(), **settings)
    state = {"weight": torch.ones(2).bfloat16(), "betas": (0.9, 0.99)}
    checkpoint.save(state, checkpoint_id=folder / "optimizer_0")
    trained(tmp_path, tiny_model(), resume=folder, **settings)
    if place == "index":
        (folder / "optimizer_0/.metadata").write_bytes(pickle.dumps(CreatesFile(trace)))
    else:
        checkpoint.save(state | {"betas": CreatesFile(trace)}, checkpoint_id=folder / "optimizer_0")
    with pytest.raises(CCLError, match="optimizer_0 is damaged, or holds more than tensors"):
        trained(tmp_path, tiny_model(), resume=folder, **settings)
    assert not trace.exists()


def test_resuming_unpickles_no_code(trace, tmp_path):
    settings, checkpoint = {"save_strategy": "steps", "save_steps": 1, "max_steps": 2}, tmp_path / "checkpoint-1"
    trained(tmp_path, tiny_model(), **settings)
    torch.save(CreatesFile(trace), checkpoint / "training_args.bin")
    trained(tmp_path, tiny_model(), resume=checkpoint, **settings)
    torch.save(CreatesFile(trace), checkpoint / "curriculum.pt")
    with pytest.raises(CCLError, match="is damaged"):
        trained(tmp_path, tiny_model(), resume=checkpoint, **settings)
    assert not trace.exists()
