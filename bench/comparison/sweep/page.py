"""The lines of a sweep's tables for a page of the docs, with one figure a cell."""

import statistics

from ..markdown import Line, show_cell, show_time_ratio
from ..results import FLOOR, show_name
from .cells import KIB, MIB, NO_PEER, Cell
from .ranking import TARGETS, Sweep


def show_rounded_size(size: int) -> str:
    if size < KIB:
        return f"{size} B"
    unit, name = (MIB, "MiB") if size >= 1000 * KIB else (KIB, "KiB")
    return f"{size / unit:.3g} {name}"


def describe(cell: Cell, cells: list[Cell]) -> Line:
    line = {"Operation": f"`{cell.op}`"} if len({each.op for each in cells}) > 1 else {}
    line["Ranks"] = cell.layout()
    if all(each.tokens for each in cells):
        return line | {"Tokens": f"{cell.tokens:,}", "Width": f"{cell.width():,}"}
    line["Size"] = show_rounded_size(cell.size)
    if len({each.dtype for each in cells}) > 1:
        line["Type"] = cell.dtype
    return line | ({"Mode": cell.mode} if len({each.mode for each in cells}) > 1 else {})


def lines_of_cells(sweep: Sweep) -> list[Line]:
    cells = sorted(sweep.worst_first())
    other = "floor" if all(cell.suite == NO_PEER for cell in cells) else "best"
    show = show_cell if other == "floor" else show_time_ratio
    titles = {name: f"{show_name(name)} / {other}" for name in sweep.ours}
    lines = [
        describe(cell, cells)
        | {
            show_name(name): show_cell(sweep.times[cell].get(name))
            for name in (*sweep.ours, *sweep.peers, FLOOR)
        }
        | {title: show(sweep.ratio(name, cell)) for name, title in titles.items()}
        for cell in cells
    ]
    means = {
        title: show(statistics.geometric_mean(ratios))
        for name, title in titles.items()
        if (ratios := [ratio for cell in cells if (ratio := sweep.ratio(name, cell))])
    }
    return (
        [*lines, {next(iter(lines[0])): "Geometric mean"} | means] if lines[1:] and means else lines
    )


def lines_of_summary(sweep: Sweep) -> list[Line]:
    """A line for each target's cells. Being above a floor is no loss, so it is not bold."""
    lines = []
    for target in TARGETS:
        show = show_cell if target.is_of_floor else show_time_ratio
        line = {}
        for name in sweep.ours:
            if ratios := list(sweep.ratios(name, target).values()):
                line[f"{show_name(name)}: mean"] = show(statistics.geometric_mean(ratios))
                line[f"{show_name(name)}: worst"] = show(max(ratios))
        if line:
            lines.append({"Work": target.title} | line)
    return lines
