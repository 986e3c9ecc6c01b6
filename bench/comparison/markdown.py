"""Prints series as Markdown tables, with geometric means."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from .results import LARGE, Point, Ratio, Series, show_size

DETAILS = {"p50_us": "p50", "p99_us": "p99", "submit_us": "submit", "idle_us": "after idle"}

Line = dict[str, str]  # a row of a page's table, by column


def show_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def show_cell(value: float | None) -> str:
    return "" if value is None else show_number(value)


def show_time_ratio(value: float | None) -> str:
    """A loss is bold."""
    return f"**{show_cell(value)}**" if value and round(value, 2) > 1 else show_cell(value)


def show_gain(value: float) -> str:
    """The same where more is better."""
    return f"**{show_cell(value)}**" if round(value, 2) < 1 else show_cell(value)


def show_spread(values: list[float]) -> str:
    if len(values) < 2:
        return show_number(values[0] if values else None)
    middle, least, most = map(show_number, (statistics.median(values), min(values), max(values)))
    return f"{middle} ({least}-{most})"


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def print_row(cells: Iterable[str]) -> None:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
        print(f"| {' | '.join(padded)} |")

    print_row(rows[0])
    print_row("-" * (width - 1) + ":" for width in widths)
    for row in rows[1:]:
        print_row(row)
    print()


def lead_of(point: Point) -> list[str]:
    size = show_size(point.size)
    return [str(point.ranks), f"{point.rows} x {point.width}, {size}" if point.rows else size]


def print_means(series: Series) -> None:
    ratios = series.ratios()
    rows = [["ranks", "size", *series.contenders, *(ratio.title() for ratio in ratios)]]
    for point in series.points:
        times = [show_number(series.median(name, point)) for name in series.contenders]
        spreads = [show_spread(series.rounds_of(ratio, point)) for ratio in ratios]
        rows.append(lead_of(point) + times + spreads)
    print(f"{series.title}; median µs a call, and ratios as median (least-most)\n")
    print_table(rows)


def print_details(series: Series) -> None:
    cells = [(name, point) for name in series.contenders for point in series.points]
    figures = [each for each in DETAILS if any(series.median(*cell, each) for cell in cells)]

    def show_figures(name: str, point: Point) -> str:
        values = [series.median(name, point, figure) for figure in figures]
        return " / ".join(map(show_number, values)) if any(values) else "-"

    rows = [["ranks", "size", *series.contenders]]
    for point in series.points:
        rows.append(lead_of(point) + [show_figures(name, point) for name in series.contenders])
    print(f"{series.title}; µs as {' / '.join(DETAILS[figure] for figure in figures)}\n")
    print_table(rows)


def summarise(kind: Ratio, ratios: list[tuple[Point, float]]) -> str:
    """Such as: 0.52 (2 ranks 0.61, 4 ranks 0.44), at worst 0.75."""
    by_ranks = defaultdict(list)
    for point, value in sorted(ratios):
        by_ranks[point.ranks].append(value)
    parts = [f"{n} ranks {statistics.geometric_mean(each):.2f}" for n, each in by_ranks.items()]
    values = [value for _, value in ratios]
    each = f" ({', '.join(parts)})" if parts[1:] else ""
    worst = min(values) if kind.is_of_bandwidths() else max(values)
    return f"{statistics.geometric_mean(values):.2f}{each}, at worst {worst:.2f}"


def print_summary(heading: str, together: list[Series]) -> None:
    """On the GPU small and large sizes are different contests, so each also gets its own mean."""
    by_title: dict[str, list[tuple[Point, float]]] = defaultdict(list)
    kinds = {}
    for series in together:
        for ratio in series.ratios():
            kinds[ratio.title()] = ratio
            by_title[ratio.title()] += series.medians_of(ratio).items()
    for title, ratios in by_title.items():
        print(f"{heading} {title}: {summarise(kinds[title], ratios)}")
        small = [each for each in ratios if each[0].size < LARGE]
        large = [each for each in ratios if each[0].size >= LARGE]
        if small and large and together[0].suite.startswith("gpu"):
            print(f"- below {show_size(LARGE)}: {summarise(kinds[title], small)}")
            print(f"- from {show_size(LARGE)}: {summarise(kinds[title], large)}")
        print()


def print_report(everything: list[Series], details: bool) -> None:
    by_setting = defaultdict(list)
    for series in everything:
        by_setting[series.setting].append(series)
    for setting, together in by_setting.items():
        for series in together:
            print_means(series)
            for name in series.wrong:
                print(f"{name} gave wrong results, and those rows are left out.\n")
            print_summary("Geometric mean of", [series])
            if details and series.suite != "gpu-create":
                print_details(series)
        if together[1:]:
            ops = ", ".join(series.op for series in together)
            print_summary(f"Over {ops} in {setting},", together)
