"""A sweep's times, their ratios to the best peer or the floor, and the targets for those."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..results import FLOOR, Row
from ..settings import OPERATIONS as HOST_OPERATIONS
from .cells import (
    BLOCKS,
    FEW_BLOCKS,
    HOSTS,
    KIB,
    MAIN,
    MIB,
    NO_PEER,
    OPERATIONS_ON_HOSTS,
    OTHERS,
    SHM,
    TCP,
    Cell,
    cell_of,
)
from .contenders import OURS, PEERS


@dataclass(frozen=True)
class Target:
    title: str
    covers: Callable[[Cell], bool]
    mean: float | None  # the most that the geometric mean of the ratios may be
    worst: float | None  # and any one of them
    is_of_floor: bool = False

    def is_met(self, ratios: list[float]) -> bool:
        figures = ((statistics.geometric_mean(ratios), self.mean), (max(ratios), self.worst))
        return all(limit is None or figure <= limit for figure, limit in figures)


def among(suite: str, op: str, least: int = 0, most: int = 1 << 62) -> Callable[[Cell], bool]:
    return lambda cell: (cell.suite, cell.op) == (suite, op) and least <= cell.size <= most


def across_hosts(*ops: str) -> Callable[[Cell], bool]:
    return lambda cell: cell.suite in HOSTS and cell.op in ops


ALLREDUCE = "allreduce"
TARGETS = [
    Target("allreduce to 256 KiB, in a chain", among(MAIN, ALLREDUCE, 0, 256 * KIB), 0.8, 1.05),
    Target("allreduce from 512 KiB", among(MAIN, ALLREDUCE, 512 * KIB), 0.75, 1.0),
    Target(
        "allreduce from 64 MiB, over the floor", among(MAIN, ALLREDUCE, 64 * MIB), None, 1.2, True
    ),
    *(Target(op, among(MAIN, op), 0.6, 1.1) for op in OTHERS),
    Target("rmsnorm", among(MAIN, "rmsnorm"), 0.6, 1.0),
    Target(f"allreduce of 16 MiB with {BLOCKS} blocks", among(FEW_BLOCKS, ALLREDUCE), 0.8, None),
    Target(
        "no peer memory, 16 KiB, over the floor",
        among(NO_PEER, ALLREDUCE, 0, 16 * KIB),
        None,
        4,
        True,
    ),
    Target(
        "no peer memory, from 4 MiB, over the floor",
        among(NO_PEER, ALLREDUCE, 4 * MIB),
        None,
        1.4,
        True,
    ),
    *(Target(f"{op} between hosts", across_hosts(op), None, 1.1) for op in OPERATIONS_ON_HOSTS),
    Target("all between hosts", across_hosts(*OPERATIONS_ON_HOSTS), 0.5, 1.1),
    *(Target(f"{op} in shared memory", among(SHM, op), 0.6, 1.2) for op in HOST_OPERATIONS),
    Target("all in shared memory", lambda cell: cell.suite == SHM, 0.5, None),
    Target("all over TCP", lambda cell: cell.suite == TCP, 0.8, None),
]


def with_single_calls(rows: list[Row]) -> list[Row]:
    """The time of a single call is a cell of its own, in the mode "single"."""
    singles = [row for row in rows if "single_us" in row]
    return rows + [row | {"mode": "single", "p50_us": row["single_us"]} for row in singles]


class Sweep:
    """Of each contender in each cell only the latest run counts, by the median of its rounds."""

    def __init__(self, rows: Iterable[Row]) -> None:
        runs: dict[tuple[Cell, str], dict[float, list[Row]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for row in rows:
            runs[cell_of(row), row["contender"]][row.get("run", 0)].append(row)
        latest = {key: by_run[max(by_run)] for key, by_run in runs.items()}
        self.rows = [row for rounds in latest.values() for row in rounds]
        self.fewest_rounds = min(map(len, latest.values()), default=0)
        self.wrong = [key for key, rounds in latest.items() if any(row["wrong"] for row in rounds)]
        self.times: dict[Cell, dict[str, float]] = defaultdict(dict)
        for (cell, name), rounds in latest.items():
            if (cell, name) not in self.wrong:
                self.times[cell][name] = statistics.median(row["p50_us"] for row in rounds)
        names = dict.fromkeys(name for _, name in latest)
        self.peers = [name for name in PEERS if name in names]
        self.peers += dict.fromkeys(row["contender"] for row in self.rows if row.get("is_mpi"))
        self.ours = [name for name in OURS if name in names]
        self.ours += [name for name in names if name not in {*OURS, *self.peers, FLOOR}]

    def best_peer(self, cell: Cell) -> str | None:
        """Without peer memory there is only the floor."""
        times = self.times[cell]
        names = [FLOOR] if cell.suite == NO_PEER else self.peers
        return min((name for name in names if name in times), key=times.__getitem__, default=None)

    def ratio(self, ours: str, cell: Cell, is_of_floor: bool = False) -> float | None:
        times, other = self.times[cell], FLOOR if is_of_floor else self.best_peer(cell)
        return times[ours] / times[other] if ours in times and other and other in times else None

    def ratios(self, ours: str, target: Target) -> dict[Cell, float]:
        cells = filter(target.covers, self.times)
        return {
            cell: ratio for cell in cells if (ratio := self.ratio(ours, cell, target.is_of_floor))
        }

    def worst_first(self) -> list[Cell]:
        """By the worse of Gyre's two interfaces, or without them of its variants."""
        ranked = [name for name in self.ours if name in OURS] or self.ours

        def worst(cell: Cell) -> float:
            return max((self.ratio(name, cell) or 0 for name in ranked), default=0)

        cells = [cell for cell, times in self.times.items() if times.keys() & set(self.ours)]
        return sorted(cells, key=worst, reverse=True)
