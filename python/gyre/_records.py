"""The records that calls return."""

from typing import NamedTuple


class Received(NamedTuple):
    """Who sent a message, and its length."""

    peer: int
    nbytes: int


class Fact(NamedTuple):
    """A line of `gyre doctor`."""

    topic: str
    name: str
    value: str
    reason: str
    remedy: str


class GpuMemory(NamedTuple):
    """What a suspension frees or has freed, and what it does not."""

    scratch_bytes: int
    persistent_bytes: int
    suspended: bool


class Counters(NamedTuple):
    """A rank's operations that have ended. latency[i] counts those below 2**i microseconds."""

    operations: int
    errors: int
    bytes_in: int
    bytes_out: int
    nanoseconds: int
    unrecorded: int
    latency: tuple[int, ...]
