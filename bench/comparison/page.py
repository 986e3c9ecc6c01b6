"""Writes the tables of a Markdown page in place, with one figure a cell.

A table lies between two markers, of which the first has the options that choose its rows:

    <!-- table: --suite gpu-graph --op allreduce --sizes small -->
    <!-- end of table -->

With --details it has percentiles in place of means and ratios.
"""

import argparse
import re
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from .markdown import show_number
from .results import FLOOR, Point, Ratio, Row, Series, show_name, show_size
from .selection import add_choices, choose

TABLE = re.compile(
    r"^(<!-- table:([^\n]*)-->\n)((?:(?!<!--).)*)(<!-- end of table -->)", re.M | re.S
)
DETAILS = {"p50_us": "p50", "p99_us": "p99", "submit_us": "Submit", "idle_us": "After a pause"}

Line = dict[str, str]  # a table's row, by column


def show_cell(value: float | None) -> str:
    return "" if value is None else show_number(value)


def show_ratio(ratio: Ratio, value: float) -> str:
    """A loss is bold."""
    shown = round(value, 2)
    is_loss = shown < 1 if ratio.is_of_bandwidths() else shown > 1
    return f"**{show_number(value)}**" if is_loss else show_number(value)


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


def make_table(together: list[Series], details: bool) -> str:
    """Raises ValueError for rows that should not be published."""
    for series in together:
        if series.wrong:
            raise ValueError(f"{', '.join(series.wrong)} gave wrong results in {series.title}")
    machines = sorted({machine for series in together for machine in series.machines})
    if len(machines) > 1:
        raise ValueError(f"{together[0].title} has rows of {' and of '.join(machines)}")
    table = format_table(lines_of_details(together) if details else lines_of_means(together))
    rounds = min(series.fewest_rounds() for series in together)
    return f"\n{table}\n{rounds} round{'s' * (rounds > 1)} on {machines[0]}.\n\n"


def update_page(page: Path, rows: list[Row]) -> None:
    """A table without rows stays as it is. Raises OSError or ValueError before it writes."""
    parser = argparse.ArgumentParser(prog=f"a marker in {page}", add_help=False)
    add_choices(parser)
    parser.add_argument("--details", action="store_true")
    report = []

    def rewrite(marked: re.Match[str]) -> str:
        opening, options, old, closing = marked.groups()
        choices = parser.parse_args(shlex.split(options))
        chosen = [series for series in choose(rows, choices) if series.ours]
        report.append(f"{'written' if chosen else 'no rows'}: {options.strip()}")
        return opening + (make_table(chosen, choices.details) if chosen else old) + closing

    text = page.read_text(encoding="utf-8")
    new_text, count = TABLE.subn(rewrite, text)
    if count == 0 or count != text.count("<!-- table:"):
        raise ValueError(
            f"{page} needs each table between <!-- table: --> and <!-- end of table -->"
        )
    page.write_text(new_text, encoding="utf-8")
    print("\n".join(report))
