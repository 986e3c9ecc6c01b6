"""Draws latency against size on logarithmic axes, with a panel for each series and rank count."""

import io
import itertools
import math
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from .results import FLOOR, OURS, Series, show_name, show_size

# The picture has no background, so each colour is a middle tone that shows on white and on black.
INK = "#737b85"
OUR_COLOURS = ["#2f7de1", "#12989e"]
PEER_COLOURS = ["#d9660f", "#b259c9", "#4c9a2a", "#d6456b", "#a38608", "#9c7462"]
THEME = {
    **dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "grid.color"], INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], INK),
    "font.size": 9,
    "svg.fonttype": "none",
    "svg.hashsalt": "gyre",  # the same rows give the same file
    "text.parse_math": False,
}
COLUMNS = 3
MOST_TICKS = 8
PANEL_INCHES = 3.3

Style = dict[str, Any]


class Panel(NamedTuple):
    series: Series
    ranks: int

    def curve(self, contender: str) -> list[tuple[int, float]]:
        """A logarithmic axis has no place for 0 bytes."""
        points = [point for point in self.series.points if point.ranks == self.ranks and point.size]
        points.sort(key=lambda point: point.size)
        return [(at.size, time) for at in points if (time := self.series.median(contender, at))]

    def sizes(self) -> list[int]:
        return sorted({size for name in self.series.contenders for size, _ in self.curve(name)})

    def ticks(self) -> list[int]:
        """The sizes, unless they are many, as in a sweep."""
        sizes = self.sizes()
        powers = [8**n << 10 for n in range(8) if sizes[0] / 2 <= 8**n << 10 <= sizes[-1] * 2]
        return powers if len(sizes) > MOST_TICKS and powers else sizes


def choose_styles(panels: list[Panel]) -> dict[str, Style]:
    """Peers also differ in their dashes, for readers who cannot tell the colours apart."""
    names = {name for panel in panels for name in panel.series.contenders}
    styles: dict[str, Style] = {}
    for name, colour in zip(OURS, itertools.cycle(OUR_COLOURS)):
        styles[name] = {"color": colour, "linewidth": 2}
    looks = zip(itertools.cycle(PEER_COLOURS), itertools.cycle(["--", "-."]))
    for name, (colour, dashes) in zip(sorted(names - {*OURS, FLOOR}), looks, strict=False):
        styles[name] = {"color": colour, "linestyle": dashes}
    return styles | {FLOOR: {"color": INK, "linestyle": ":"}}


def draw_panel(axes: Axes, panel: Panel, styles: dict[str, Style]) -> None:
    for name in panel.series.contenders:
        if curve := panel.curve(name):
            sizes, times = zip(*curve, strict=True)
            axes.loglog(sizes, times, marker=".", label=show_name(name), **styles[name])
    axes.set_title(f"{panel.series.work}, {panel.ranks} ranks\n{panel.series.setting}")
    axes.set_xticks(panel.ticks(), [show_size(size) for size in panel.ticks()], rotation=30)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylabel("µs a call")
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.3)


def draw_figure(panels: list[Panel]) -> Figure:
    rows, columns = math.ceil(len(panels) / COLUMNS), min(len(panels), COLUMNS)
    figure = Figure(figsize=(columns * PANEL_INCHES, rows * PANEL_INCHES), layout="constrained")
    styles = choose_styles(panels)
    first_of: dict[Series, Axes] = {}
    for number, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, number, sharey=first_of.get(panel.series))
        draw_panel(axes, panel, styles)
        if first_of.setdefault(panel.series, axes) is axes:
            axes.legend(frameon=False)
    for axes in first_of.values():
        least, most = map(math.log10, axes.get_ylim())
        axes.set_ylim(10 ** math.floor(least), 10 ** math.ceil(most))
    return figure


def draw(everything: list[Series]) -> str:
    """A series' panels share their time axis. Raises ValueError if there is nothing to draw."""
    every_panel = [
        Panel(series, ranks)
        for series in everything
        for ranks in sorted({point.ranks for point in series.points})
    ]
    panels = [panel for panel in every_panel if panel.sizes()]
    if not panels:
        raise ValueError("no row has a size above 0 and a right result")
    svg = io.StringIO()
    about = {"Title": "Time for a call against its size; lower is better", "Date": None}
    with matplotlib.rc_context(THEME):
        draw_figure(panels).savefig(svg, format="svg", transparent=True, metadata=about)
    return svg.getvalue()
