"""The three kinds of plot in a report, at the width of a column of a paper."""

import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..scores.printing import printable

Series = tuple[Sequence[Any], Sequence[float | None]]  # x and y
MISSING_GLYPH = "Glyph .* missing"  # matplotlib's warning

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_STYLE = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "lines.linewidth": 1.3,
    "text.parse_math": False,  # a run may have a $ in its name
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "ccl",
}
_WIDTH, _HEIGHT, _LEGEND_ROW = 3.6, 2.3, 0.17  # inches
_LEGEND_CHARACTERS = 52  # that fit into a row


def plot_lines(
    series: Mapping[str, Series], x: str, y: str, level: tuple[str, float] | None = None, from_zero: bool = False
) -> Figure:
    """Plot a line for each series. `level` adds a named horizontal line."""
    with _new_plot(x, y) as (figure, axes, legend):
        for (name, values), (dash, colour) in zip(series.items(), _line_styles(), strict=False):
            if values[0]:  # one with no points still uses up its look, so that plots agree on colours
                legend[name] = _draw_line(axes, values, colour, dash)
        if level is not None:
            legend[level[0]] = axes.axhline(level[1], color="#777777", linewidth=0.8, linestyle="--")
        if from_zero:
            axes.update_datalim([(0, 0)])
            axes.autoscale_view()
    return figure


def plot_quantile_bands(
    steps: Sequence[float], quantiles: Sequence[Sequence[float]], x: str, y: str, line: Mapping[str, Series]
) -> Figure:
    """Plot the history's seven quantiles at each step as shaded bands, with `line` on top."""
    ordered = np.array(quantiles).T
    with _new_plot(x, y) as (figure, axes, legend):
        for index, name in enumerate(("all", "90%", "50%")):
            shade = ("#e1eef6", "#b0d2e7", "#73b1d5")[index]
            if len(steps) > 1:
                legend[name] = axes.fill_between(steps, ordered[index], ordered[-1 - index], color=shade, linewidth=0)
            else:
                legend[name] = axes.vlines(steps, ordered[index], ordered[-1 - index], color=shade, linewidth=8)
        legend["median"] = _draw_line(axes, (steps, ordered[3].tolist()), _COLOURS[0])
        for name, values in line.items():
            legend[name] = _draw_line(axes, values, _COLOURS[1])
    return figure


def plot_bars(groups: Sequence[str], series: Mapping[str, Sequence[float]], x: str, y: str) -> Figure:
    """Plot a group of bars for each name in `groups`, with a bar for each series."""
    width = 0.8 / len(series)
    with _new_plot(x, y) as (figure, axes, legend):
        for index, ((name, values), (_, colour)) in enumerate(zip(series.items(), _line_styles(), strict=False)):
            places = np.arange(len(groups)) + (index + 0.5) * width - 0.4
            hatch = "//" * (index // len(_COLOURS))
            legend[name] = axes.bar(places, values, width, color=colour, hatch=hatch)
            if len(groups) * len(series) <= 12:
                axes.bar_label(legend[name], fmt="%.1f", fontsize=6)
        axes.set_xticks(range(len(groups)), [printable(name).replace(" to ", "\nto ") for name in groups])
        axes.grid(visible=False, axis="x")
    return figure


def render(figure: Figure, kind: str) -> bytes:
    """Return the figure as SVG or PDF, with no date in it, so that the same runs give the same bytes."""
    output = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        if kind == "svg":  # a browser finds its own font for any script
            warnings.filterwarnings("ignore", MISSING_GLYPH)
        figure.savefig(output, format=kind, metadata={"Date" if kind == "svg" else "CreationDate": None})
    return output.getvalue()


@contextmanager
def _new_plot(x: str, y: str) -> Iterator[tuple[Figure, Axes, dict[str, Any]]]:
    """Start a plot. What the block puts into the dictionary becomes a legend below it."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, legend = Figure((_WIDTH, _HEIGHT), layout="constrained"), dict[str, Any]()
        axes = figure.add_subplot(xlabel=printable(x), ylabel=printable(y))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        yield figure, axes, legend
        names = [_shorten_legend_name(printable(name)) for name in legend]
        if names not in ([], [y.lower()]):
            columns = max(1, min(len(names), _LEGEND_CHARACTERS // (max(map(len, names)) + 6)))
            figure.set_figheight(_HEIGHT + _LEGEND_ROW * -(-len(names) // columns))
            figure.legend(list(legend.values()), names, loc="outside lower center", ncols=columns, frameon=False)


def _draw_line(axes: Axes, values: Series, colour: str, dash: str = "-") -> Any:
    x, y = values
    marker = "o" if len(x) <= 12 else None
    return axes.plot(x, np.array(y, dtype=float), color=colour, linestyle=dash, marker=marker, markersize=3)[0]


def _line_styles() -> Iterator[tuple[str, str]]:
    return itertools.cycle(itertools.product(_DASHES, _COLOURS))


def _shorten_legend_name(name: str) -> str:
    half = _LEGEND_CHARACTERS // 2 - 2
    return name if len(name) <= 2 * half else f"{name[:half]}…{name[-half:]}"
