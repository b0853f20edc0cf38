import gc
import os
import shutil
import sysconfig

os.environ["OMP_NUM_THREADS"] = "1"  # toy models only lose by threads, and two ranks share the cores

import pytest
import torch
from fairseq_runs import BLEU, TEST_PAIRS, TRAIN_PAIRS, VALID_PAIRS, ccl, train
from hypothesis import settings
from image_runs import SENTENCES, write_detections, write_t5
from speech_runs import write_mustc
from warm_commands import warm_commands

from ccl_fairseq.core.measures import MEASURES
from ccl_fairseq.core.schedules import SCHEDULES
from ccl_fairseq.core.views import VIEWS
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.synthetic import write_synthetic_corpus
from ccl_fairseq.data.text.prepare import prepare_text
from ccl_fairseq.kernels import cpu

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def freeze_imported_objects():
    """Keep the garbage collector off the libraries' objects, since scanning them takes longer than a toy run."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def warm(tmp_path_factory, monkeypatch):
    """Puts the warm commands in the installed ones' place."""
    with warm_commands(tmp_path_factory.mktemp("commands")) as folder:
        monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
        paths = {**sysconfig.get_paths(), "scripts": str(folder)}
        monkeypatch.setattr(sysconfig, "get_path", lambda name, *_, **__: paths[name])
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write_synthetic_corpus(folder, {"train": TRAIN_PAIRS, "valid": VALID_PAIRS, "test": TEST_PAIRS})
    return folder


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "prepared data"
    prefixes = {split: corpus / split for split in ("train", "valid", "test")}
    prepare_text(prefixes, folder, TextOptions("en", "xx", vocab_size=120))
    return folder


@pytest.fixture(scope="session")
def default_run(data, tmp_path_factory):
    """Five epochs with no --ccl flag. Tests must not change its folder."""
    folder = tmp_path_factory.mktemp("default")
    return folder, train(data, folder, "--max-epoch", 5, "--report-accuracy", *BLEU).ok()


@pytest.fixture(scope="session")
def baseline_run(data, tmp_path_factory):
    """A plain model, trained with no plugin loaded, and stopped in mid-epoch."""
    folder = tmp_path_factory.mktemp("baseline")
    method = ["--task", "translation", "--criterion", "label_smoothed_cross_entropy"]
    train(
        data, folder, "--max-update", 10, "--required-batch-size-multiple", 1, *BLEU, method=method, user_dir=None
    ).ok()
    return folder


@pytest.fixture(scope="session")
def mustc(tmp_path_factory):
    return write_mustc(tmp_path_factory.mktemp("mustc"))


@pytest.fixture(scope="session")
def filterbanks(mustc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech") / "prepared filterbanks"
    ccl("prepare", "mustc", mustc, "-t", "de", "--vocab-size", 40, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def waveforms(mustc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech") / "prepared waveforms"
    ccl("prepare", "mustc", mustc, "-t", "de", "--vocab-size", 40, "--waveforms", "--workers", 1, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def illustrated(corpus, tmp_path_factory):
    """The corpus with an image for each sentence, their features, and the text prepared into `bin`."""
    folder = shutil.copytree(corpus, tmp_path_factory.mktemp("illustrated") / "corpus")
    names = {split: [f"{split}{line}" for line in range(count)] for split, count in SENTENCES.items()}
    for split, ids in names.items():
        (folder / f"{split}.images").write_text("".join(f"{name}.jpg\n" for name in ids))
    write_detections(folder / "features.h5", [name for ids in names.values() for name in ids])
    options = TextOptions("en", "xx", vocab_size=120, cipher_keys=[1])
    prepare_text({split: folder / split for split in SENTENCES}, folder / "bin", options)
    return folder


@pytest.fixture(scope="session")
def t5(illustrated):
    """A toy T5, and the corpus in its subwords."""
    model, data = write_t5(illustrated / "t5", illustrated), illustrated / "bin-t5"
    options = TextOptions("en", "xx", tokenizer=str(model), cipher_keys=[1])
    prepare_text({split: illustrated / split for split in SENTENCES}, data, options)
    return model, data


@pytest.fixture
def registries_as_they_were(monkeypatch):
    for registry in (VIEWS, SCHEDULES, MEASURES):
        monkeypatch.setattr(registry, "classes", dict(registry.classes))


@pytest.fixture(scope="module")
def products_that_keep_their_sums():
    """As on a GPU, on any processor. test_sixteen_bits.py has those that round."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "multiplies_bf16", lambda: False)
        yield
