"""Imports run one way, towards `core`."""

import ast
import doctest
import importlib
import subprocess
import sys

import pytest
from fairseq_runs import PLUGIN
from pages import code_blocks

FAIRSEQ_SIDE = {"criterions", "datasets", "models", "tasks", "compat"}
MAY_IMPORT = {
    "core": set(),
    "kernels": {"core"},
    "data": {"core"},
    "evaluation": {"core", "data"},
    "compat": {"data"},
    "criterions": {"core", "kernels", "compat"},
    "datasets": {"core", "data", "criterions"},
    "models": {"core", "kernels", "data", "compat"},
    "tasks": {"core", "kernels", "data", "evaluation", *FAIRSEQ_SIDE},
    "llm": {"core", "kernels", "data", "evaluation"},
    "workflows": {"core", "kernels", "data", "evaluation", "llm", *FAIRSEQ_SIDE},
}


def imports_of(package):
    """The first part of each imported name: ours with no prefix, and the others' as they are."""
    ours, others = set(), set()
    for path in (PLUGIN / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                others |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                others.add(node.module.split(".")[0])
            elif isinstance(node, ast.ImportFrom) and path.parents[node.level - 1] == PLUGIN:
                ours |= {node.module.split(".")[0]} if node.module else {alias.name for alias in node.names}
    return {name for name in ours if (PLUGIN / name).is_dir()} - {package, "files"}, others - sys.stdlib_module_names


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(package):
    ours, others = imports_of(package)
    assert ours <= MAY_IMPORT[package] and "ccl_fairseq" not in others


def test_neither_host_knows_the_other():
    assert imports_of("files")[0] == set()
    assert imports_of("core")[1] == {"torch", "lazy_loader"}
    assert "fairseq" not in imports_of("llm")[1] | imports_of("evaluation")[1]
    assert "transformers" not in imports_of("tasks")[1] | imports_of("criterions")[1]


def test_the_plain_loop_of_the_manual_learns_with_torch_alone(tmp_path):
    (program,) = code_blocks("pytorch.md", "python")
    assert len([line for line in program.splitlines() if line]) <= 30
    without = "import sys; sys.modules['numpy'] = None\n"
    checks = """
from ccl_fairseq.core.history import read_history
from pathlib import Path
assert not sys.modules.keys() & {"fairseq", "transformers"}
assert (model.eval()(sources).argmax(-1) == targets).all()
rows = read_history(Path("run"))
assert [row["competence"] for row in rows] == [min(1, epoch / 8) for epoch in range(1, 11)]
assert rows[3]["weight_quantiles"][0] < 0.7 < 1.7 < rows[3]["weight_quantiles"][-1] and rows[-1]["finished"]
"""
    result = subprocess.run([sys.executable, "-c", without + program + checks], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.usefixtures("registries_as_they_were")
def test_the_examples_in_the_docstrings():
    import torch

    paths = [path for path in PLUGIN.rglob("*.py") if ">>> " in path.read_text()]
    names = (".".join(path.relative_to(PLUGIN.parent).with_suffix("").parts) for path in paths)
    results = [doctest.testmod(importlib.import_module(name), extraglobs={"torch": torch}) for name in names]
    assert sum(each.failed for each in results) == 0 and sum(each.attempted for each in results) > 30
