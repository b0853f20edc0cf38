"""The names and flags of the released manual still exist. One that goes needs an upgrade step in the changelog."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

pytest.importorskip("transformers")

from declared_flags import declared_flags

DOCUMENTED = json.loads(Path(__file__).with_name("documented.json").read_text())


@pytest.mark.parametrize("name", DOCUMENTED["names"])
def test_a_documented_name_can_be_imported(name):
    found = pkgutil.resolve_name(name)
    assert callable(found) or inspect.ismodule(found)


def test_every_documented_flag_is_declared():
    documented = {f"{owner} {flag}" for owner, flags in DOCUMENTED["flags"].items() for flag in flags.split()}
    documented |= {owner for owner, flags in DOCUMENTED["flags"].items() if not flags}  # tasks and architectures
    assert documented - declared_flags() == set()
