import re
from dataclasses import fields

import pytest
from fairseq_runs import REPOSITORY

from ccl_fairseq.core.settings import flag
from ccl_fairseq.criterions.framemask import FrameMaskConfig
from ccl_fairseq.data.images.options import FeatureOptions
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.speech.options import SpeechOptions
from ccl_fairseq.data.speech.table import TableLayout
from ccl_fairseq.llm.options import DecodingOptions, FinetuneOptions
from ccl_fairseq.llm.trainer.settings import TrainerSettings

PAGES = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/README.md")]


def flags_of(*settings):
    return {flag(option.name) for each in settings for option in fields(each)}


CCL_FLAGS = {name for name in flags_of(FrameMaskConfig, TrainerSettings) if name.startswith("--ccl-")}


@pytest.mark.parametrize(
    ("page", "settings"),
    [
        ("flags.md", [TextOptions, FeatureOptions, SpeechOptions, TableLayout]),
        ("llm.md", [FinetuneOptions, DecodingOptions]),
    ],
)
def test_the_reference_has_every_flag(page, settings):
    text = (REPOSITORY / "docs" / page).read_text()
    assert flags_of(*settings) <= set(re.findall(r"--[a-z-]+", text.replace("_", "-")))


def test_the_reference_has_every_ccl_setting():
    listed = set(re.findall(r"--[a-z-]+", (REPOSITORY / "docs" / "flags.md").read_text()))
    assert CCL_FLAGS & flags_of(FrameMaskConfig) <= listed
    text = "".join((REPOSITORY / "docs" / page).read_text() for page in ("flags.md", "trainer.md"))
    assert {"--" + name for name in re.findall(r"ccl-[a-z-]+", text.replace("_", "-"))} >= CCL_FLAGS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_pages_name_only_flags_and_files_that_exist(page):
    text = page.read_text()
    assert set(re.findall(r"--ccl-[a-z-]+", text.replace("_", "-"))) <= CCL_FLAGS
    assert [link for link in re.findall(r"\]\(([^):#]+)[#)]", text) if not (page.parent / link).exists()] == []
