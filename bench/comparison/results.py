"""Rows of measurements, grouped, and the ratios that follow from them."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]

LARGE = 4 << 20
TRANSFERS = ("put", "get")
OURS = ("gyre", "gyre-alloc", *TRANSFERS)
FLOOR = "floor"
FIELDS = {"suite", "place", "dtype", "op", "ranks", "bytes", "contender", "round"}
FIELDS |= {"mean_us", "wrong"}
NAMES = {
    "gyre-alloc": "Gyre alloc",
    "gyre-nccl": "Gyre as NCCL",
    "flashinfer": "FlashInfer",
    "symm-mem": "symm_mem",
    "vllm": "vLLM",
    "hostfunc": "Host function",
    "mpi": "MPI",
    "mpich": "MPICH",
    "nccl": "NCCL",
    "nccl-sockets": "NCCL, more sockets",
    "nccl-windows": "NCCL windows",
    "ompi": "Open MPI 4",
    "ompi5": "Open MPI 5",
    "ucc": "UCC",
}


class Point(NamedTuple):
    ranks: int
    width: int  # this and `rows` are 0 except in an inference server's operations
    rows: int
    size: int


def point_of(row: Row) -> Point:
    return Point(row["ranks"], row.get("width", 0), row.get("rows", 0), row["bytes"])


def contender_of(row: Row, program: str) -> str:
    """One run of Gyre may time several forms of an operation, which then compete."""
    form: str = row.get("form", "")
    return form if form in {*TRANSFERS, "unfused", "send"} else program


@dataclass(frozen=True)
class Ratio:
    """The time of one of Gyre's contenders over that of the best of some others."""

    ours: str
    others: list[str]
    from_size: int = 0

    def is_of_bandwidths(self) -> bool:
        """Then it is the inverse, and more is better."""
        return self.ours in TRANSFERS

    def title(self) -> str:
        title = f"{self.ours} / {'best peer' if self.others[1:] else self.others[0]}"
        return f"{title} bandwidth" if self.is_of_bandwidths() else title


class Series:
    """One operation in one suite and place, at every rank count and size."""

    def __init__(self, rows: list[Row], flags: list[Row]) -> None:
        """`flags` are the floor's barriers, which no size can beat."""
        first = rows[0]
        self.op: str = first["op"]
        self.suite: str = first["suite"]
        self.setting = f"{self.suite} {first['place']}"
        self.work = f"{first['dtype']} {self.op}"
        self.title = f"{self.suite}: {self.work} {first['place']}"
        self.wrong = sorted({row["contender"] for row in rows if row["wrong"]})
        self.points = sorted({point_of(row) for row in rows})
        self.machines = {row.get("machine", "an unnamed machine") for row in rows}
        self.has_shapes = "rows" in first
        names = {row["contender"] for row in rows}
        self.ours = [name for name in OURS if name in names]
        self.peers = sorted(names - {*OURS, FLOOR})
        self.contenders = self.ours + self.peers + [FLOOR] * (FLOOR in names)
        self._rows: dict[tuple[str, Point], dict[float, Row]] = defaultdict(dict)
        flag_in = {(row["ranks"], row["round"]): row for row in flags if not row["wrong"]}
        for row in (row for row in rows if not row["wrong"]):
            point, counted = point_of(row), row
            if row["contender"] == FLOOR:
                flag = flag_in.get((row["ranks"], row["round"]), row)
                counted = max(row, flag, key=lambda each: each["mean_us"])
            self._rows[row["contender"], point][row["round"]] = counted

    def median(self, contender: str, point: Point, figure: str = "mean_us") -> float | None:
        values = [row[figure] for row in self._rows[contender, point].values() if figure in row]
        return statistics.median(values) if values else None

    def fewest_rounds(self) -> int:
        return min(len(rounds) for rounds in self._rows.values() if rounds)

    def ratios(self) -> list[Ratio]:
        ratios = []
        if "gyre" in self.ours and self.peers:
            ratios.append(Ratio("gyre", self.peers))
            if "nccl" in self.peers and self.peers[1:]:
                ratios.append(Ratio("gyre", ["nccl"], 0 if self.has_shapes else LARGE))
        ratios += [Ratio(ours, self.peers) for ours in self.ours if ours != "gyre" and self.peers]
        if FLOOR in self.contenders:
            ratios += [Ratio(ours, [FLOOR]) for ours in self.ours]
        return [ratio for ratio in ratios if self.medians_of(ratio)]

    def rounds_of(self, ratio: Ratio, point: Point) -> list[float]:
        """Against the contender with the best median, in each round that both finished."""
        finishers = [(time, name) for name in ratio.others if (time := self.median(name, point))]
        if not finishers or point.size < ratio.from_size:
            return []
        ours, theirs = self._rows[ratio.ours, point], self._rows[min(finishers)[1], point]
        times = [ours[key]["mean_us"] / theirs[key]["mean_us"] for key in ours if key in theirs]
        return [1 / each for each in times] if ratio.is_of_bandwidths() else times

    def medians_of(self, ratio: Ratio) -> dict[Point, float]:
        rounds = {point: self.rounds_of(ratio, point) for point in self.points}
        return {point: statistics.median(values) for point, values in rounds.items() if values}


def is_flag(row: Row) -> bool:
    return bool(row["contender"] == FLOOR and row["op"] == "barrier")


def group(rows: Iterable[Row]) -> list[Series]:
    """In the order of first appearance."""
    groups: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["suite"], row["place"], row["op"]].append(row)
    everything = []
    for (suite, place, op), members in groups.items():
        barriers = groups.get((suite, place, "barrier"), [])
        flags = [row for row in barriers if is_flag(row)]
        # The floor runs a barrier unasked, which makes no series of its own beside others.
        if op != "barrier" or members != flags or len(groups) == 1:
            everything.append(Series(members, flags))
    return everything


def read_rows(paths: Iterable[Path]) -> list[Row]:
    """Raises OSError, or ValueError for a line that is no such row."""
    rows = []
    for path in paths:
        for number, line in enumerate(path.read_text().splitlines(), start=1):
            try:
                row = json.loads(line)
            except ValueError:
                row = None
            if not isinstance(row, dict) or not row.keys() >= FIELDS:
                raise ValueError(
                    f"{path}:{number} is not a row from --raw of bench/compare or bench/sweep"
                )
            rows.append(row)
    return rows


def show_name(contender: str) -> str:
    return NAMES.get(contender, contender.capitalize())


def show_size(size: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"
