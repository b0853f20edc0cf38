"""The parts of a report, and how they become a page and PDF files."""

import base64
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from ... import __version__
from ...errors import CCLError, note
from ...files.atomic import atomic_file, write_text_atomically
from .plots import MISSING_GLYPH, render

_OUR_SIGNATURE = rb'<meta name="generator" content="ccl-fairseq |/Creator \(Matplotlib '


class Plot(NamedTuple):
    name: str  # of its PDF file
    caption: str
    figure: Figure


class ReportTable(NamedTuple):
    caption: str
    headers: list[str]
    rows: list[list[str]]
    folded: bool = False


class Case(NamedTuple):
    """A sentence that the page shows: its figures, and its texts under their labels."""

    figures: str
    texts: list[tuple[str, str]]


class Cases(NamedTuple):
    caption: str
    cases: list[Case]
    folded: bool = False


@dataclass
class Section:
    title: str
    summary: str = ""
    warnings: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    tables: list[ReportTable] = field(default_factory=list)
    lists: list[Cases] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list, kw_only=True)  # they stand first
    next_steps: list[str] = field(default_factory=list, kw_only=True)


def check_replaceable(path: Path) -> None:
    """Refuse to replace a page or a figure that `ccl report` did not write."""
    if path.exists() and (content := path.read_bytes()) and not re.search(_OUR_SIGNATURE, content):
        raise CCLError(f"{path} exists and is not from ccl report; choose another place, or remove it.")


def write_page(sections: Sequence[Section], out: Path) -> None:
    """Write the HTML page. Autoescaping keeps users' text as text, and an SVG in an <img> can run nothing."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["svg"] = lambda figure: base64.b64encode(render(figure, "svg")).decode()
    page = environment.get_template("page.jinja").render(sections=sections, version=__version__)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text_atomically(out, page)


def write_pdfs(sections: Sequence[Section], folder: Path) -> None:
    """Write each plot as a PDF file, with a note on those whose names the font cannot show."""
    folder.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()
    for plot in (plot for section in sections for plot in section.plots):
        # LaTeX dislikes spaces and dots in a figure's name.
        name = stem = re.sub(r"[^\w-]+", "_", plot.name)[-200:]
        if name.lower() in taken:
            name = f"{stem}-{len(taken)}"
        taken.add(name.lower())
        check_replaceable(path := folder / f"{name}.pdf")
        with atomic_file(path) as draft, warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", MISSING_GLYPH)
            draft.write_bytes(render(plot.figure, "pdf"))
        if any(re.match(MISSING_GLYPH, str(each.message)) for each in caught):
            note(f"{name}.pdf has a name with letters that its font, DejaVu Sans, lacks; they show as boxes.")
