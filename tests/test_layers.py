"""Imports run one way, towards `core`, and the examples in the docstrings work."""

import ast
import doctest
import graphlib
import importlib
import subprocess
import sys
from collections import defaultdict

import pytest
from fairseq_runs import PLUGIN
from pages import code_blocks

FAIRSEQ_SIDE = {"criterions", "models", "tasks", "compat"}
MAY_IMPORT = {
    "core": set(),
    "kernels": {"core"},
    "data": {"core"},
    "evaluation": {"core", "data"},
    "compat": {"core", "data", "evaluation"},
    "criterions": {"core", "kernels", "compat"},
    "models": {"core", "kernels", "data", "compat"},
    "tasks": {"core", "kernels", "data", "evaluation", *FAIRSEQ_SIDE},
    "llm": {"core", "kernels", "data", "evaluation"},
    "workflows": {"core", "kernels", "data", "evaluation", "llm", *FAIRSEQ_SIDE},
}
# These only offer users the names of the manual, so they may import from any layer.
FACADES = {(), ("llm", "translators")}


@pytest.fixture(scope="module")
def imports():
    """Map each module to the modules of ours and the libraries that it imports, in functions too."""
    paths = {path.relative_to(PLUGIN).with_suffix("").parts: path for path in PLUGIN.rglob("*.py")}
    modules = {parts[:-1] if parts[-1] == "__init__" else parts: path for parts, path in paths.items()}
    found = {}
    for module, path in modules.items():
        ours, libraries = set(), set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                libraries |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                libraries.add(node.module.split(".")[0])
            elif isinstance(node, ast.ImportFrom):
                base = (*path.parents[node.level - 1].relative_to(PLUGIN).parts, *(node.module or "").split("."))
                base = tuple(filter(None, base))
                ours |= {(*base, alias.name) if (*base, alias.name) in modules else base for alias in node.names}
        if module not in FACADES:
            found[module] = ours - {()}, libraries - sys.stdlib_module_names
    return found


def imported_by(imports, *packages):
    """Return the other packages of ours, and the libraries, that these packages import."""
    inside = [found for module, found in imports.items() if module[0] in packages]
    ours = {module[0] for modules, _ in inside for module in modules if (PLUGIN / module[0]).is_dir()}
    return ours - {*packages, "files"}, set().union(*(libraries for _, libraries in inside))


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(package, imports):
    ours, libraries = imported_by(imports, package)
    assert ours <= MAY_IMPORT[package] and "ccl_fairseq" not in libraries


def test_no_files_or_folders_import_each_other_in_a_circle(imports):
    graph = defaultdict(set)
    for module, (ours, _) in imports.items():
        assert not ours & FACADES, module
        for other in ours:
            graph["file", module].add(("file", other))
            depth = next((n for n in range(1, 9) if module[:n] != other[:n]), 9)  # where their paths part
            if depth <= min(len(module), len(other)):
                graph["folder", module[:depth]].add(("folder", other[:depth]))
    assert list(graphlib.TopologicalSorter(graph).static_order())  # a circle raises CycleError, which names it


def test_neither_host_knows_the_other(imports):
    assert imported_by(imports, "files")[0] == set()
    assert imported_by(imports, "core")[1] == {"torch", "lazy_loader"}
    assert "fairseq" not in imported_by(imports, "llm", "evaluation")[1]
    assert "transformers" not in imported_by(imports, "tasks", "criterions")[1]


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
