"""The code on the manual's pages."""

import re

from fairseq_runs import REPOSITORY


def code_blocks(page, opening):
    """Return the code blocks in a page of docs/ whose fence is followed by `opening`."""
    return re.findall(f"```{re.escape(opening)}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)
