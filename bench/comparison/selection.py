"""The options that pick series out of raw rows, on a command line or in a page's marker."""

import argparse
from pathlib import Path

from .results import FLOOR, LARGE, Row, Series, group, is_flag, read_rows
from .sweep.cells import SUITES as SWEEPS
from .sweep.ranking import Sweep, with_single_calls


def add_choices(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--suite", metavar="LIST", help="only these suites")
    add("--place", metavar="LIST", help="only these places, such as 'over TCP on 2 cores'")
    add("--op", metavar="LIST", help="only these operations")
    add("--ranks", metavar="LIST", help="only these rank counts")
    add("--sizes", choices=["small", "large"], help="only those below 4 MiB, or the rest")
    add("--mode", metavar="LIST", help="only these modes, such as chain")
    add("--bytes", metavar="LIST", help="only these sizes, in bytes")


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="from --raw of bench/compare or bench/sweep",
    )
    add_choices(parser)
    return parser


def is_among(value: object, choices: str | None) -> bool:
    return choices is None or str(value) in choices.split(",")


def has_size(row: Row, choices: argparse.Namespace) -> bool:
    size_class = "small" if row["bytes"] < LARGE else "large"
    return is_among(size_class, choices.sizes) and is_among(row["bytes"], choices.bytes)


def filter_rows(rows: list[Row], choices: argparse.Namespace) -> list[Row]:
    for field in ("suite", "place", "ranks", "mode"):
        rows = [row for row in rows if is_among(row.get(field), getattr(choices, field))]
    return [row for row in rows if is_flag(row) or has_size(row, choices)]


def choose(rows: list[Row], choices: argparse.Namespace) -> list[Series]:
    rows = [row for row in filter_rows(rows, choices) if row["suite"] not in SWEEPS]
    return [series for series in group(rows) if is_among(series.op, choices.op)]


def choose_sweep(rows: list[Row], choices: argparse.Namespace) -> Sweep:
    rows = [row for row in filter_rows(with_single_calls(rows), choices) if row["suite"] in SWEEPS]
    return Sweep(row for row in rows if is_among(row["op"], choices.op))


def read_files(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Row]:
    try:
        return read_rows(arguments.files)
    except (OSError, ValueError) as error:
        parser.error(str(error))


def read_chosen(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Series]:
    """Of a sweep it takes Gyre through its own API, the peers and the floor."""
    rows = read_files(parser, arguments)
    sweep = choose_sweep(rows, arguments)
    shown = {"gyre", *sweep.peers, FLOOR}
    chosen = choose(rows, arguments) + group(row for row in sweep.rows if row["contender"] in shown)
    if not chosen:
        parser.error("no rows match")
    return chosen
