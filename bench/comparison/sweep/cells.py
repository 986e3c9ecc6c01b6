"""The cells of a sweep, which a seed draws."""

import random
from typing import NamedTuple

from ..results import Row
from ..settings import OPERATIONS as HOST_OPERATIONS

KIB, MIB = 1 << 10, 1 << 20
SMALLEST, LARGEST = KIB, 256 * MIB
LARGEST_CHAINED = 256 * KIB
MOST_TOKENS = 4096
WIDTHS = (4096, 5120, 7168, 8192)
ELEMENT, VECTOR = 2, 16  # bytes
BLOCKS = 16

MAIN, FEW_BLOCKS, NO_PEER = GPU_SUITES = ("sweep", "sweep-blocks", "sweep-no-peer")
SHM, TCP = "sweep-shm", "sweep-tcp"
TRANSPORTS = {SHM: "shm", TCP: "tcp"}  # of the host's suites
HOSTS = {"sweep-2-hosts": 2, "sweep-4-hosts": 4}  # that the ranks pretend to be on
RANKS_ON_HOSTS = {2: (2, 8), 4: (8,)}
SIZES_ON_HOSTS = (16 * KIB, 128 * KIB, MIB, 8 * MIB, 128 * MIB)
OPERATIONS_ON_HOSTS = (
    *("allreduce", "allgather", "reducescatter"),
    *("alltoall", "broadcast", "sendrecv"),
)
SUITES = (*GPU_SUITES, *HOSTS, *TRANSPORTS)
HOST_MODES = ("wait", "callback")
HOST_SMALLEST, HOST_LARGEST = 8, 64 * MIB
REDUCTIONS = ("allreduce", "reduce", "reducescatter")
WITH_BLOCK_PER_RANK = ("reducescatter", "allgather", "alltoall", "gather", "scatter")
OTHERS = (*WITH_BLOCK_PER_RANK, "broadcast", "reduce", "sendrecv")
GPU_OPERATIONS = ("allreduce", "rmsnorm", *OTHERS)
OPERATIONS = tuple(dict.fromkeys((*GPU_OPERATIONS, *HOST_OPERATIONS)))


class Cell(NamedTuple):
    suite: str
    op: str
    ranks: int
    size: int
    mode: str = "graph"
    tokens: int = 0  # only for rmsnorm
    dtype: str = "bf16"

    def width(self) -> int:
        """Of a token, in elements."""
        return self.size // self.tokens // ELEMENT

    def layout(self) -> str:
        """Its ranks, as "8", or as "2 x 4" on pretended hosts."""
        hosts = HOSTS.get(self.suite)
        return f"{hosts} x {self.ranks // hosts}" if hosts else str(self.ranks)

    def word(self) -> str:
        """As --cells takes it."""
        size = f"{self.tokens}x{self.width()}" if self.tokens else self.size
        return f"{self.op}:{size}{':chain' * (self.mode == 'chain')}"


def cell_of(row: Row) -> Cell:
    cell = Cell(row["suite"], row["op"], row["ranks"], row["bytes"], row["mode"])
    return cell._replace(tokens=row.get("rows", 0), dtype=row.get("dtype", cell.dtype))


def draw_between(dice: random.Random, low: float, high: float, strata: int) -> list[float]:
    """One number from each stratum, log-uniformly. The strata have equal ratios."""
    return [low * (high / low) ** ((index + dice.random()) / strata) for index in range(strata)]


def draw_sizes(
    dice: random.Random, blocks: int, low: int, high: int, strata: int, element: int = ELEMENT
) -> list[int]:
    """About half have blocks of whole vectors, as tensors do; the rest only of whole elements."""
    sizes = []
    for size in draw_between(dice, low, high, strata):
        unit = blocks * (VECTOR if dice.random() < 0.5 else element)
        sizes.append(min(max(round(size / unit), -(-low // unit)), high // unit) * unit)
    return sizes


def draw_main(dice: random.Random, op: str, ranks: int) -> list[Cell]:
    if op == "rmsnorm":
        # The first stratum is a single token, and the others have a ratio of 4.
        counts = [1, *(int(each) + 1 for each in draw_between(dice, 1, MOST_TOKENS, 6))]
        shapes = [(count, WIDTHS[int(dice.random() * len(WIDTHS))]) for count in counts]
        return [Cell(MAIN, op, ranks, n * width * ELEMENT, tokens=n) for n, width in shapes]
    blocks = ranks if op in WITH_BLOCK_PER_RANK else 1
    is_main = op == "allreduce"
    return [
        Cell(MAIN, op, ranks, size, "chain" if is_main and size <= LARGEST_CHAINED else "graph")
        for size in draw_sizes(dice, blocks, SMALLEST, LARGEST, 18 if is_main else 9)
    ]


def draw_host(dice: random.Random, suite: str, op: str, ranks: int) -> list[Cell]:
    """Only a reduction looks at the dtype. Both modes have the same sizes."""
    blocks = ranks if op in WITH_BLOCK_PER_RANK else 1
    cells = []
    for dtype, element in [("f32", 4), ("bf16", 2)][: 2 if op in REDUCTIONS else 1]:
        sizes = draw_sizes(dice, blocks, HOST_SMALLEST, HOST_LARGEST, 8, element)
        sizes = [0] if op == "barrier" else sorted(set(sizes))
        cells += [
            Cell(suite, op, ranks, x, mode, dtype=dtype) for mode in HOST_MODES for x in sizes
        ]
    return cells


def draw(seed: int, suite: str, op: str, ranks: int) -> list[Cell]:
    """The same whatever else is drawn, so that a part of a sweep has the whole one's cells."""
    dice = random.Random(f"{seed} {suite} {op} {ranks}")
    if suite in TRANSPORTS:
        return draw_host(dice, suite, op, ranks) if op in HOST_OPERATIONS else []
    if suite in HOSTS:
        is_timed = op in OPERATIONS_ON_HOSTS and ranks in RANKS_ON_HOSTS[HOSTS[suite]]
        return [Cell(suite, op, ranks, size) for size in SIZES_ON_HOSTS if is_timed]
    if suite == MAIN:
        return draw_main(dice, op, ranks) if op in GPU_OPERATIONS else []
    if op != "allreduce" or (suite == NO_PEER and ranks not in (2, 4)):
        return []
    if suite == FEW_BLOCKS:
        return [Cell(suite, op, ranks, 16 * MIB)]
    sizes = [16 * KIB, *draw_sizes(dice, 1, 4 * MIB, LARGEST, 3)]
    return [Cell(suite, op, ranks, size) for size in sizes]
