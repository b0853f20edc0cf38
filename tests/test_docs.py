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

PAGES = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/README.md")]


def flags_of(*settings):
    return {flag(option.name) for each in settings for option in fields(each)}


CCL_FLAGS = {name for name in flags_of(FrameMaskConfig) if name.startswith("--ccl-")}


def test_the_reference_has_every_flag():
    listed = set(re.findall(r"--[a-z-]+", (REPOSITORY / "docs" / "flags.md").read_text()))
    assert flags_of(TextOptions, FeatureOptions, SpeechOptions, TableLayout) | CCL_FLAGS <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_pages_name_only_flags_and_files_that_exist(page):
    text = page.read_text()
    assert set(re.findall(r"--ccl-[a-z-]+", text)) <= CCL_FLAGS
    assert [link for link in re.findall(r"\]\(([^):#]+)[#)]", text) if not (page.parent / link).exists()] == []
