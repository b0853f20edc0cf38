"""--ccl-capture through stock fairseq-train. Only a few runs compile, since that takes seconds."""

import shlex
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest
import torch
from fairseq_runs import (
    CCL,
    PROCESSES,
    REPOSITORY,
    TINY,
    assert_resumes_exactly,
    curriculum_state,
    model_weights,
    train,
    train_both,
)
from image_runs import TINY_WITH_IMAGES, with_images
from speech_runs import FRAMEMASK, S2T

CAPTURING, NOT_CAPTURING = "Capturing the step", "Training without --ccl-capture: "
# With no dropout, and an optimiser that does not magnify rounding, two paths can be compared weight for weight.
COMPARABLE = shlex.split("--dropout 0 --optimizer sgd --lr 0.1 --clip-norm 1 --ccl-duration 99 --max-update 9")
COMPARABLE += ["--ccl-normalize", "max"]  # rounding could exchange the ranks of two nearly equal scores
SUBSTITUTION = shlex.split("--ccl-view substitution --ccl-strength 0.3")
STAGES = shlex.split("--ccl-swapped 0.3 --ccl-reversed 0.5,0@0.5 --ccl-subword-dropout 0.2,0@1")

UNCOMPILED = "import torch; torch.compile = lambda function, **_: function\n"
# A run fails if it compiles twice. As a CUDA graph's replay does, each call overwrites the last one's gradients.
ONE_GRAPH = """
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

torch._dynamo.config.error_on_recompile = True
compile, gradients = torch.compile, []

def forward(graph, _):
    def replay(*inputs):
        while gradients:
            gradients.pop().fill_(torch.nan)
        return graph(*inputs)
    return make_boxed_func(replay)

def backward(graph, _):
    def replay(*inputs):
        outputs = graph(*inputs)
        gradients.extend(each.data for each in outputs if each is not None)
        return outputs
    return make_boxed_func(replay)

backend = aot_autograd(fw_compiler=forward, bw_compiler=backward)
torch.compile = lambda function, **options: compile(function, **options | {"backend": backend})
"""


@pytest.fixture
def capture(tmp_path):
    """Return a function that gives the flags of a captured run, which first runs this source."""

    def flags(source=UNCOMPILED):
        (tmp_path / "compiler.py").write_text(source)
        return ["--ccl-capture", "--ccl-plugin", tmp_path / "compiler.py"]

    return flags


def assert_equals_the_plain_path(fit, folder, capturing, tolerance=2e-4):
    """Train with and without capturing, and compare the logs, the weights and the sentences' scores."""
    captured, plain = fit(folder / "captured", *capturing).ok(), fit(folder / "plain", "--ccl-plain-loss").ok()
    assert CAPTURING in captured.log and NOT_CAPTURING not in captured.log
    for key in ("loss", "nll_loss", "cl_loss", "weighted_loss", "gnorm", "wpb"):
        assert captured.column("train_inner", key) == pytest.approx(
            plain.column("train_inner", key), abs=tolerance * 10
        )
    results = [
        (model_weights(folder / name), curriculum_state(folder / name)["scores"]) for name in ("captured", "plain")
    ]
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance, equal_nan=True)
    return captured, plain


def test_one_graph_serves_every_shape_alpha_weight_and_accumulated_batch(data, tmp_path, capture):
    flags = [*COMPARABLE, *SUBSTITUTION, "--ccl-alpha-scale", "0.2,1@1", "--update-freq", 2, "--report-accuracy"]
    fit = partial(train, data, model=[*TINY, *flags, "--encoder-layers", 2])
    captured, plain = assert_equals_the_plain_path(fit, tmp_path, capture(ONE_GRAPH))
    assert captured.column("train_inner", "accuracy") == plain.column("train_inner", "accuracy")
    assert set(captured.column("train_inner", "mean_weight")) != {1}


@pytest.mark.parametrize(
    "flags",
    [
        "--ccl-view cutoff --ccl-cutoff 0.2,0@0.5 --ccl-views 1,2@0.3 --ccl-divergence simcut --ignore-prefix-size 1",
        "--ccl-view substitution --ccl-divergence js --encoder-normalize-before --decoder-normalize-before "
        "--encoder-learned-pos --layernorm-embedding --activation-fn gelu --left-pad-target --batch-size 64",
        "--ccl-views 1 --ccl-schedule off --ccl-difficulty nll --ccl-reversed 1@0.5,0@0.5 --update-freq 2",
    ],
    ids=["cutoff", "architecture", "staged ahead"],
)
def test_other_settings_equal_the_plain_path(flags, data, tmp_path, capture):
    fit = partial(train, data, model=[*TINY, *COMPARABLE, *shlex.split(flags)])
    assert_equals_the_plain_path(fit, tmp_path, capture())


def test_speech_equals_the_plain_path(filterbanks, tmp_path, capture):
    fit = partial(train, filterbanks, method=FRAMEMASK, model=[*S2T, *COMPARABLE, "--ccl-mask-prob", 0.3])
    assert_equals_the_plain_path(fit, tmp_path, capture())


def test_images_and_ciphertexts_equal_the_plain_path(illustrated, tmp_path, capture):
    method = with_images(illustrated / "features.h5")
    fit = partial(train, illustrated / "bin", method=method, model=[*TINY_WITH_IMAGES, *COMPARABLE])
    assert_equals_the_plain_path(fit, tmp_path, capture())


def test_two_ranks_equal_the_plain_path(data, tmp_path, capture):
    def fit(folder, *flags):
        return train_both(data, folder, *COMPARABLE, *SUBSTITUTION, "--max-update", 5, *flags)[0]

    assert_equals_the_plain_path(fit, tmp_path, capture())


def test_a_staged_run_resumes_exactly(data, tmp_path, capture):
    """The unbroken run has staged the checkpoint's next batches ahead, and the resumed one has not."""
    flags = [*STAGES, *capture(), *shlex.split("--bf16 --update-freq 2 --max-update 6 --ccl-average 0.5")]
    assert_resumes_exactly(lambda *args: train(data, *args).ok(), tmp_path, *flags, at=2)


@pytest.mark.parametrize(
    ("flags", "source", "reason"),
    [
        ("--encoder-layerdrop 0.1", UNCOMPILED, "encoder.layers (LayerDropModuleList)"),
        ("--ccl-dropout-scale 1,0.5@1", UNCOMPILED, "dropout cannot be scaled"),
        (
            "",
            "import torch\nfrom torch._dynamo.exc import TorchDynamoException\n"
            "def fail(*_): raise TorchDynamoException('no compiler')\ntorch.compile = lambda *_, **__: fail",
            "could not compile it (no compiler)",
        ),
        (
            "",
            "from fairseq.modules.transformer_layer import TransformerEncoderLayerBase as Layer\n"
            "Layer.residual_connection = lambda self, new, old: new + old / 2",
            "something other than the stock one",
        ),
    ],
    ids=["layerdrop", "scaled dropout", "no compiler", "edited fairseq"],
)
def test_what_cannot_be_captured_trains_as_usual_and_says_why(flags, source, reason, data, tmp_path, capture):
    result = train(data, tmp_path, "--max-update", 3, *capture(source), *shlex.split(flags)).ok()
    (warning,) = [line for line in result.log.splitlines() if NOT_CAPTURING in line]
    assert reason in warning and len(result.stats("train_inner")) == 3


def test_an_update_waits_once_and_leaves_few_operations_outside_the_graph(data, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(REPOSITORY / "scripts")])
    from benchmark_capture import count_arm

    flags = shlex.join([*CCL, *TINY, *STAGES]) + " --ccl-capture --clip-norm 1 --ccl-average 0.1 --ccl-duration 99"

    def count(layers):
        with ProcessPoolExecutor(1, PROCESSES) as pool:
            return pool.submit(count_arm, data, f"{flags} --decoder-layers {layers}").result()

    one, three = count(1), count(3)
    assert one == three and one["waits"] == 1 and 20 < one["operations"] < 150


@pytest.mark.gpu
def test_cuda_graphs_equal_the_plain_path(data, tmp_path):
    flags = [flag for flag in (*TINY, *COMPARABLE, *SUBSTITUTION) if flag != "--cpu"]
    fit = partial(train, data, model=[*flags, "--encoder-layers", 2, "--update-freq", 2, "--max-update", 16])
    captured, _ = assert_equals_the_plain_path(fit, tmp_path, ["--ccl-capture"], tolerance=2e-3)
    assert "skipping cudagraphs" not in captured.log


@pytest.mark.gpu
def test_cuda_graphs_draw_the_same_dropout_after_resuming(data, tmp_path):
    """The unbroken run replays its graphs, where the resumed one first warms them up and records them."""
    flags = [flag for flag in TINY if flag != "--cpu"] + shlex.split("--bf16 --ccl-capture --attention-dropout 0.1")
    flags += shlex.split("--max-update 28 --optimizer sgd --lr 0.001")
    whole = train(data, tmp_path / "whole", model=flags).ok()
    start = tmp_path / "whole" / "checkpoint3.pt"
    resumed = train(data, tmp_path / "resumed", "--restore-file", start, model=flags).ok()
    later = whole.column("train_inner", "cl_loss")[21:]
    assert resumed.column("train_inner", "cl_loss") == pytest.approx(later, rel=0.005)
