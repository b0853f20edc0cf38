import functools
import logging

import pytest

pytest.importorskip("peft")


@pytest.fixture(autouse=True)
def restore_log_level():
    yield
    logging.getLogger("ccl_fairseq").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """A function from a family's name to its tiny model's folder, which tests must not change."""
    from translator_runs import write_translator

    return functools.cache(lambda name: write_translator(tmp_path_factory.mktemp(name), name))
