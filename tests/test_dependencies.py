"""What each way of installing asks pip for."""

import runpy

import pytest
from fairseq_runs import REPOSITORY
from packaging.requirements import Requirement


@pytest.fixture
def installed(monkeypatch):
    def names(python, variable="", system="linux", processor="x86_64"):
        given = {}
        monkeypatch.setattr("setuptools.setup", given.update)
        monkeypatch.setenv("CCL_WITHOUT_FAIRSEQ", variable)
        runpy.run_path(str(REPOSITORY / "setup.py"))
        wanted = map(Requirement, given["install_requires"])
        machine = {"python_version": python, "sys_platform": system, "platform_machine": processor}
        return {each.name for each in wanted if not each.marker or each.marker.evaluate(machine)}

    return names


@pytest.mark.parametrize(
    ("python", "build"), [("3.10", "fairseq"), ("3.11", "ve-fairseq"), ("3.12", "ve-fairseq"), ("3.14", None)]
)
def test_the_variable_takes_away_fairseq_and_nothing_else(installed, python, build):
    without = installed(python, "1")
    assert "torch" in without and not without & {"fairseq", "ve-fairseq", "hydra-core"}
    assert installed(python) == installed(python, "0") == without | ({build, "hydra-core"} if build else set())


@pytest.mark.parametrize("machine", [("linux", "aarch64"), ("darwin", "arm64"), ("darwin", "x86_64")])
def test_a_machine_for_which_the_fork_has_no_wheel_gets_everything_else(installed, machine):
    assert installed("3.12", "", *machine) == installed("3.12", "1")
    assert "fairseq" in installed("3.10", "", *machine)


def test_an_unclear_value_is_refused(installed):
    with pytest.raises(SystemExit, match="must be 1 or 0, not 'yes'"):
        installed("3.11", "yes")
