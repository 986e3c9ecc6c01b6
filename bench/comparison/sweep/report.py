"""Prints a sweep: its cells with the worst ratios first, and then its targets."""

import statistics

from ..markdown import print_table, show_number
from .cells import BLOCKS, FEW_BLOCKS, NO_PEER, TCP, TRANSPORTS, Cell
from .ranking import TARGETS, Sweep, Target

REMARKS = {FEW_BLOCKS: f", {BLOCKS} blocks", NO_PEER: ", no peer memory"}


def show_work(cell: Cell) -> str:
    if cell.suite in TRANSPORTS:
        return f"{cell.op}, {cell.dtype}, {cell.mode}{', TCP' * (cell.suite == TCP)}"
    return f"{cell.op}{', chain' * (cell.mode == 'chain')}{REMARKS.get(cell.suite, '')}"


def show_bytes(cell: Cell) -> str:
    if cell.tokens:
        return f"{cell.tokens:,} x {cell.width():,}"
    return f"{cell.size:,}"


def print_cells(sweep: Sweep, cells: list[Cell]) -> None:
    rows = [["work", "ranks", "bytes", "best peer", "µs"]]
    rows[0] += [title for name in sweep.ours for title in (name, "ratio")]
    for cell in cells:
        times, peer = sweep.times[cell], sweep.best_peer(cell) or "-"
        figures = [times.get(peer)]
        figures += [x for name in sweep.ours for x in (times.get(name), sweep.ratio(name, cell))]
        lead = [show_work(cell), cell.layout(), show_bytes(cell), peer]
        rows.append(lead + [show_number(figure) for figure in figures])
    print_table(rows)


def show_outcome(target: Target, ratios: list[float]) -> str:
    if not ratios:
        return "-"
    verdict = "met" if target.is_met(ratios) else "MISSED"
    return f"{statistics.geometric_mean(ratios):.2f} / {max(ratios):.2f} {verdict:>6}"


def print_targets(sweep: Sweep) -> None:
    rows = [["work", "cells", "target", *sweep.ours]]
    for target in TARGETS:
        ratios = [list(sweep.ratios(name, target).values()) for name in sweep.ours]
        if any(ratios):
            limits = f"{show_number(target.mean)} / {show_number(target.worst)}"
            outcomes = [show_outcome(target, each) for each in ratios]
            rows.append([target.title, str(max(map(len, ratios))), limits, *outcomes])
    print(f"Targets, as geometric mean / worst cell; peers: {', '.join(sweep.peers) or 'none'}\n")
    print_table(rows)


def print_sweep(sweep: Sweep, most_cells: int | None = None) -> None:
    cells = sweep.worst_first()
    shown = cells[:most_cells]
    print(f"{len(shown)} of {len(cells)} cells, the worst ratios first; µs a call\n")
    print_cells(sweep, shown)
    print_targets(sweep)
    for cell, name in sweep.wrong:
        print(f"WRONG: {name} in {show_work(cell)}, {cell.ranks} ranks, {show_bytes(cell)}")
