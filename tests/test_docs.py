"""The manual as a git host shows it, and its flag tables. `make docs` checks the built site."""

import argparse
import re
import runpy
import shlex

import pytest
import yaml
from fairseq_runs import REPOSITORY

from ccl_fairseq import __version__
from ccl_fairseq.cli import make_parser

DOCS = REPOSITORY / "docs"
PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.glob("*.md"), *REPOSITORY.glob("examples/*/README.md")])
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


@pytest.fixture(scope="module")
def hook():
    return argparse.Namespace(**runpy.run_path(str(REPOSITORY / "scripts" / "manual" / "flag_tables.py")))


@pytest.fixture(scope="module")
def built(hook):
    """Each page with its flag tables in place."""
    return {page: hook.on_page_markdown(page.read_text()) for page in PAGES}


def flags_in_tables(text):
    """With hyphens, and the Trainer's keywords as flags."""
    cells = " ".join(re.findall(r"^\| (`.*?`) \|", text, re.MULTILINE)).replace("`ccl_", "`--ccl_")
    return set(re.findall(r"`(-[\w-]+)", cells.replace("_", "-")))


def flags_by_command(built):
    _, *parts = re.split(r"^## `(.*)`$", built[DOCS / "commands.md"], flags=re.MULTILINE)
    return {command: flags_in_tables(text) for command, text in zip(parts[::2], parts[1::2], strict=True)}


def training_flags(built):
    return flags_in_tables(built[DOCS / "flags.md"].partition("## What stops a run")[0])


def without_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors(text):
    headings = re.findall(r"^#+ (.*)", without_code_blocks(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_has_every_declared_flag(built):
    pytest.importorskip("transformers")
    from declared_flags import declared_flags

    commands, training = flags_by_command(built), training_flags(built)
    declared = [name.rpartition(" ")[::2] for name in declared_flags()]
    missing = [
        (owner, flag)
        for owner, flag in declared
        if flag.startswith("-") and owner != "ccl" and flag.replace("_", "-") not in commands.get(owner, training)
    ]
    assert declared and missing == []


@pytest.mark.parametrize(
    ("names", "options", "row"),
    [
        ("--beam", {"type": int, "default": 0, "help": "width (default: %(default)s)"}, "`--beam N` | `0` | width."),
        ("--out", {"metavar": "FILE", "help": "default: any a_*.tsv"}, r"`--out FILE` | any a\_\*.tsv | "),
        ("--cpu", {"action": "store_true", "help": "<a|b> as --x_y"}, r"`--cpu` | off | &lt;a\|b&gt; as `--x_y`."),
        ("-l --a_b --a-b", {"required": True, "choices": "xy"}, "`-l`, `--a-b VALUE` | required | One of `x`, `y`."),
        ("runs", {"nargs": "+", "metavar": "RUN"}, "`RUN...` | required | "),
    ],
)
def test_a_flag_becomes_a_row(hook, names, options, row):
    assert " | ".join(hook._row(argparse.ArgumentParser().add_argument(*names.split(), **options))) == row


@every_page
def test_pages_name_only_ccl_flags_that_exist(page, built):
    assert set(re.findall(r"--ccl-[a-z-]+", page.read_text().replace("_", "-"))) <= training_flags(built)


@every_page
def test_ccl_commands_in_the_pages_have_only_flags_that_exist(page, built):
    commands = flags_by_command(built)
    del commands["ccl finetune"]  # it takes the Trainer's flags too
    for command, flags in commands.items():
        for line in re.findall(rf"^{command} (.*)", page.read_text().replace("\\\n", ""), re.MULTILINE):
            used = {word.replace("_", "-") for word in shlex.split(line, comments=True) if re.match(r"--?[a-z]", word)}
            assert used <= flags, line


@every_page
def test_links_lead_to_files_and_headings_that_exist(page, built):
    for path, anchor in re.findall(r"\]\(([^\s):#]*)(?:#([^)]*))?\)", without_code_blocks(page.read_text())):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        is_api = anchor.startswith("ccl_fairseq.")  # only the built site has those
        assert not anchor or is_api or anchor in anchors(built[target]), f"{path}#{anchor}"


def test_the_help_lists_every_command_under_its_job():
    parser = make_parser()
    (commands,) = parser._subparsers._group_actions
    assert sorted(re.findall(r"^  ([a-z][a-z-]+) ", parser.format_help(), re.MULTILINE)) == sorted(commands.choices)


def test_the_citation_has_this_version():
    assert yaml.safe_load((REPOSITORY / "CITATION.cff").read_text())["version"] == __version__
