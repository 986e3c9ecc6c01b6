"""The cells of a sweep, which a seed draws."""

import random
from typing import NamedTuple

from ..results import Row

KIB, MIB = 1 << 10, 1 << 20
SMALLEST, LARGEST = KIB, 256 * MIB
LARGEST_CHAINED = 256 * KIB
MOST_TOKENS = 4096
WIDTHS = (4096, 5120, 7168, 8192)
ELEMENT, VECTOR = 2, 16  # bytes
BLOCKS = 16

MAIN, FEW_BLOCKS, NO_PEER = SUITES = ("sweep", "sweep-blocks", "sweep-no-peer")
WITH_BLOCK_PER_RANK = ("reducescatter", "allgather", "alltoall", "gather", "scatter")
OTHERS = (*WITH_BLOCK_PER_RANK, "broadcast", "reduce", "sendrecv")
OPERATIONS = ("allreduce", "rmsnorm", *OTHERS)


class Cell(NamedTuple):
    suite: str
    op: str
    ranks: int
    size: int
    mode: str = "graph"
    tokens: int = 0  # only for rmsnorm

    def width(self) -> int:
        """Of a token, in elements."""
        return self.size // self.tokens // ELEMENT

    def word(self) -> str:
        """As --cells takes it."""
        size = f"{self.tokens}x{self.width()}" if self.tokens else self.size
        return f"{self.op}:{size}{':chain' * (self.mode == 'chain')}"


def cell_of(row: Row) -> Cell:
    return Cell(
        row["suite"], row["op"], row["ranks"], row["bytes"], row["mode"], row.get("rows", 0)
    )


def draw_between(dice: random.Random, low: float, high: float, strata: int) -> list[float]:
    """One number from each stratum, log-uniformly. The strata have equal ratios."""
    return [low * (high / low) ** ((index + dice.random()) / strata) for index in range(strata)]


def draw_sizes(dice: random.Random, blocks: int, low: int, high: int, strata: int) -> list[int]:
    """About half have blocks of whole vectors, as tensors do; the rest only of whole elements."""
    sizes = []
    for size in draw_between(dice, low, high, strata):
        unit = blocks * (VECTOR if dice.random() < 0.5 else ELEMENT)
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


def draw(seed: int, suite: str, op: str, ranks: int) -> list[Cell]:
    """The same whatever else is drawn, so that a part of a sweep has the whole one's cells."""
    dice = random.Random(f"{seed} {suite} {op} {ranks}")
    if suite == MAIN:
        return draw_main(dice, op, ranks)
    if op != "allreduce" or (suite == NO_PEER and ranks not in (2, 4)):
        return []
    if suite == FEW_BLOCKS:
        return [Cell(suite, op, ranks, 16 * MIB)]
    sizes = [16 * KIB, *draw_sizes(dice, 1, 4 * MIB, LARGEST, 3)]
    return [Cell(suite, op, ranks, size) for size in sizes]
