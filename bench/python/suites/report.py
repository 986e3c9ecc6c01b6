"""The suites' rows as Markdown tables, with one figure a cell."""

import statistics
from collections.abc import Callable
from typing import Any

from comparison.markdown import show_number
from comparison.page import format_table
from comparison.results import show_size

Row = dict[str, Any]


def ratio(row: Row) -> float:
    return float(row["gyre"] / row["peer"])


def show_ratio(value: float) -> str:
    """A loss is bold."""
    if value < 0.005:
        return f"{value:.3f}"
    return f"**{show_number(value)}**" if round(value, 2) > 1 else show_number(value)


def beside(peer: str, row: Row) -> dict[str, str]:
    times = {"Gyre": show_number(row["gyre"]), peer: show_number(row["peer"])}
    return times | {f"Gyre / {peer}": show_ratio(ratio(row))}


def of_call(rows: list[Row]) -> str:
    return format_table(
        [
            {"Ranks": str(row["ranks"]), "Buffer": row["work"], "Size": show_size(row["size"])}
            | {"Python, µs": show_number(row["gyre"]), "C, µs": show_number(row["peer"])}
            | {"More, µs": show_number(row["gyre"] - row["peer"])}
            for row in rows
        ]
    )


def of_gpu(rows: list[Row]) -> str:
    """On a shared GPU one of NCCL's cells is often far slower, and would flatter a mean."""
    lines = [
        {"Ranks": str(row["ranks"]), "Size": show_size(row["size"])} | beside("NCCL", row)
        for row in rows
    ]
    median = show_ratio(statistics.median(map(ratio, rows)))
    return format_table([*lines, {"Ranks": "Median", "Gyre / NCCL": median}])


def of_objects(rows: list[Row]) -> str:
    return format_table(
        [
            {"Workers": str(row["ranks"] - 1), "Measure": row["work"]}
            | {"Size": show_size(row["size"]) if row["size"] else ""}
            | beside("MessageQueue", row)
            for row in rows
        ]
    )


def of_kv(rows: list[Row]) -> str:
    lines = [
        {"Path": row["work"], "Blocks": f"{row['count']:,}", "Block size": show_size(row["size"])}
        | {name: show_number(row[name.lower()]) for name in ("Gyre", "NIXL", "Mooncake")}
        | {"Gyre / best": show_ratio(ratio(row))}
        for row in sorted(rows, key=lambda row: (row["work"], row["size"]))
    ]
    mean = show_ratio(statistics.geometric_mean(map(ratio, rows)))
    return format_table([*lines, {"Path": "Geometric mean", "Gyre / best": mean}])


def of_cpu(rows: list[Row]) -> str:
    """A barrier has no size, and stands in the first column."""
    least = min(row["size"] for row in rows if row["size"])

    def by_size(show: Callable[[Row], str]) -> str:
        lines: dict[tuple[int, str], dict[str, str]] = {}
        for row in rows:
            lead = {"Ranks": str(row["ranks"]), "Collective": f"`{row['work']}`"}
            line = lines.setdefault((row["ranks"], row["work"]), lead)
            line[show_size(row["size"] or least)] = show(row)
        return format_table(list(lines.values()))

    parts: dict[str, list[Row]] = {}
    for row in rows:
        parts.setdefault(str(row["ranks"]), []).append(row)
    summary = [
        {"Ranks": name, "Geometric mean": show_ratio(statistics.geometric_mean(map(ratio, part)))}
        | {"Worst": show_ratio(max(map(ratio, part)))}
        for name, part in (parts | {"All": rows}).items()
    ]
    return (
        f"Gyre / Gloo:\n\n{format_table(summary)}\n{by_size(lambda row: show_ratio(ratio(row)))}\n"
        f"Gyre's µs a call:\n\n{by_size(lambda row: show_number(row['gyre']))}"
    )


def of_moe(rows: list[Row]) -> str:
    """The times, and then Gyre's over each of the others'. A peer that did not run has no cell."""

    def table(show: Callable[[Row, str], str], names: list[str]) -> str:
        return format_table(
            [
                {"Ranks": str(row["ranks"]), "Tokens": str(row["size"])}
                | {name: show(row, name) if name in row["times"] else "" for name in names}
                for row in rows
            ]
        )

    names = list(dict.fromkeys(name for row in rows for name in row["times"]))
    times = table(lambda row, name: show_number(row["times"][name]), names)
    ratios = table(
        lambda row, name: show_ratio(row["times"]["Gyre"] / row["times"][name]),
        [name for name in names if not name.startswith("Gyre")],
    )
    return f"µs a dispatch and combine:\n\n{times}\nGyre over each:\n\n{ratios}"


SUITES = {
    "call": of_call,
    "cpu": of_cpu,
    "gpu": of_gpu,
    "kv": of_kv,
    "moe": of_moe,
    "objects": of_objects,
}


def make_tables(suite: str, rows: list[Row]) -> str:
    """Of two rows for the same work the later counts. Raises ValueError for mixed runs."""
    rows = list({(row["ranks"], row["work"], row["size"]): row for row in rows}.values())
    settings = sorted({f"on {row['machine']}, with {row['versions']}" for row in rows})
    if len(settings) > 1:
        raise ValueError(f"the suite {suite} has rows {' and '.join(settings)}")
    rounds = min(row["rounds"] for row in rows)
    return f"\n{SUITES[suite](rows)}\n{rounds} round{'s' * (rounds > 1)} {settings[0]}.\n\n"
