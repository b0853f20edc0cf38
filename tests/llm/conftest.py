import logging

import pytest

pytest.importorskip("peft")


@pytest.fixture(autouse=True)
def package_log_as_it_was():
    yield
    logging.getLogger("ccl_fairseq").setLevel(logging.NOTSET)
