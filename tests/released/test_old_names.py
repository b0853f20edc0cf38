import importlib
import subprocess
import sys
from importlib.util import find_spec

import pytest

from ccl_fairseq.moved import MOVED

# They import libraries that not every environment has.
NEEDS = {"llm.": "peft", "core.row_work.gpu": "triton"}


@pytest.mark.parametrize("old", MOVED)
def test_an_old_name_gives_the_moved_modules_own_objects(old):
    if any(old.startswith(start) and not find_spec(library) for start, library in NEEDS.items()):
        pytest.skip("needs an optional library")
    former, moved = (importlib.import_module(f"ccl_fairseq.{name}") for name in (old, MOVED[old]))
    names = [name for name in vars(moved) if not name.startswith("_")]
    assert names and all(getattr(former, name) is getattr(moved, name) for name in names)
    assert moved.__spec__.name == f"ccl_fairseq.{MOVED[old]}"


def test_each_form_of_import_works_in_a_new_process():
    script = """
import ccl_fairseq.evaluation.score
from ccl_fairseq.evaluation import hypotheses
from ccl_fairseq.evaluation.runs import *
from ccl_fairseq.llm.records import read_examples
print(ccl_fairseq.evaluation.score.__name__, hypotheses.__name__, read_run.__module__, read_examples.__module__)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    old = ("evaluation.score", "evaluation.hypotheses", "evaluation.runs", "llm.records")
    assert printed == [f"ccl_fairseq.{MOVED[name]}" for name in old]
