"""Writes the tables of a Markdown page in place, with one figure a cell.

A table lies between two markers, of which the first has the options that choose its rows:

    <!-- table: --suite gpu-graph --op allreduce --sizes small -->
    <!-- end of table -->

With --details it has percentiles in place of means and ratios. For the rows of a sweep, --summary
gives a line for each kind of work in place of one for each cell.
"""

import argparse
import re
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from .markdown import Line, show_cell, show_gain, show_number, show_time_ratio
from .results import FLOOR, Point, Ratio, Row, Series, show_name, show_size
from .selection import add_choices, choose, choose_sweep
from .sweep.page import lines_of_cells, lines_of_summary
from .sweep.ranking import Sweep

TABLE = re.compile(
    r"^(<!-- table:([^\n]*)-->\n)((?:(?!<!--).)*)(<!-- end of table -->)", re.M | re.S
)
DETAILS = {"p50_us": "p50", "p99_us": "p99", "submit_us": "Submit", "idle_us": "After a pause"}


def show_ratio(ratio: Ratio, value: float) -> str:
    return show_gain(value) if ratio.is_of_bandwidths() else show_time_ratio(value)


def title_of(ratio: Ratio) -> str:
    return f"{show_name(ratio.ours)} / {'best' if ratio.others[1:] else show_name(ratio.others[0])}"


def describe(series: Series, point: Point, together: list[Series]) -> Line:
    """The columns that say what was measured."""
    line = {}
    if len({each.suite for each in together}) > 1:
        line["Suite"] = f"`{series.suite}`"
    if len({each.op for each in together}) > 1:
        line["Operation"] = f"`{series.op}`"
    line["Ranks"] = str(point.ranks)
    if series.op == "kv":
        return line | {"Blocks": f"{point.rows:,}", "Block size": show_size(point.width)}
    if series.has_shapes:
        return line | {"Tokens": f"{point.rows:,}", "Width": f"{point.width:,}"}
    return line | {"Size": show_size(point.size)}


def lines_of_means(together: list[Series]) -> list[Line]:
    lines = []
    medians: dict[str, list[float]] = defaultdict(list)
    ratio_by_title = {}
    for series in together:
        ratios = [ratio for ratio in series.ratios() if ratio.others != [FLOOR]]
        for point in series.points:
            line = describe(series, point, together)
            for name in series.contenders:
                line[show_name(name)] = show_cell(series.median(name, point))
            for ratio in ratios:
                if not (rounds := series.rounds_of(ratio, point)):
                    continue
                title, median = title_of(ratio), statistics.median(rounds)
                ratio_by_title[title] = ratio
                medians[title].append(median)
                line[title] = show_ratio(ratio, median)
                if ratio is ratios[0]:
                    line |= {"Least": show_number(min(rounds)), "Most": show_number(max(rounds))}
            lines.append(line)
    if lines[1:] and medians:
        means = {
            title: show_ratio(ratio_by_title[title], statistics.geometric_mean(values))
            for title, values in medians.items()
        }
        lines.append({next(iter(lines[0])): "Geometric mean"} | means)
    return lines


def lines_of_details(together: list[Series]) -> list[Line]:
    return [
        describe(series, point, together)
        | {"Library": show_name(name)}
        | {title: show_cell(series.median(name, point, field)) for field, title in DETAILS.items()}
        for series in together
        for point in series.points
        for name in series.contenders
        if name != FLOOR and series.median(name, point)
    ]


def format_table(lines: list[Line]) -> str:
    def format_line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n".replace("  ", " ")

    titles = list(dict.fromkeys(title for line in lines for title in line))
    titles = [title for title in titles if any(line.get(title) for line in lines)]
    body = "".join(format_line(line.get(title, "") for title in titles) for line in lines)
    return f"{format_line(titles)}|{'--:|' * len(titles)}\n{body}"


def finish_table(lines: list[Line], rounds: int, machines: set[str], more: str = "") -> str:
    if len(machines) > 1:
        raise ValueError(f"a table has rows of {' and of '.join(sorted(machines))}")
    return (
        f"\n{format_table(lines)}\n{rounds} round{'s' * (rounds > 1)}{more} on {min(machines)}.\n\n"
    )


def make_table(together: list[Series], details: bool) -> str:
    """This and the next raise ValueError for rows that should not be published."""
    for series in together:
        if series.wrong:
            raise ValueError(f"{', '.join(series.wrong)} gave wrong results in {series.title}")
    lines = lines_of_details(together) if details else lines_of_means(together)
    machines = {machine for series in together for machine in series.machines}
    return finish_table(lines, min(series.fewest_rounds() for series in together), machines)


def make_sweep_table(sweep: Sweep, summary: bool) -> str:
    for cell, name in sweep.wrong:
        raise ValueError(f"{name} gave wrong results in {cell.word()} with {cell.ranks} ranks")
    seeds = sorted({row["seed"] for row in sweep.rows})
    more = f" with seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    lines = lines_of_summary(sweep) if summary else lines_of_cells(sweep)
    return finish_table(lines, sweep.fewest_rounds, {row["machine"] for row in sweep.rows}, more)


def update_page(page: Path, rows: list[Row]) -> None:
    """A table without rows stays as it is. Raises OSError or ValueError before it writes."""
    parser = argparse.ArgumentParser(prog=f"a marker in {page}", add_help=False)
    add_choices(parser)
    parser.add_argument("--details", action="store_true")
    parser.add_argument("--summary", action="store_true")
    report = []

    def rewrite(marked: re.Match[str]) -> str:
        opening, options, old, closing = marked.groups()
        choices = parser.parse_args(shlex.split(options))
        chosen = [series for series in choose(rows, choices) if series.ours]
        sweep, new = choose_sweep(rows, choices), ""
        if chosen:
            new = make_table(chosen, choices.details)
        elif sweep.ours or sweep.wrong:
            new = make_sweep_table(sweep, choices.summary)
        report.append(f"{'written' if new else 'no rows'}: {options.strip()}")
        return opening + (new or old) + closing

    text = page.read_text(encoding="utf-8")
    new_text, count = TABLE.subn(rewrite, text)
    if count == 0 or count != text.count("<!-- table:"):
        raise ValueError(
            f"{page} needs each table between <!-- table: --> and <!-- end of table -->"
        )
    page.write_text(new_text, encoding="utf-8")
    print("\n".join(report))
