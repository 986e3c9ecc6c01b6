#!/usr/bin/env python3
"""Usage: samples.py recording|chakra FOLDER

Writes the first corpus of a fuzz target. As a module, it makes trace files for the script `check`.
"""
# ruff: noqa: ANN001, ANN003, ANN201

import gzip
import struct
import sys
from pathlib import Path

ALLREDUCE, REDUCESCATTER, ALLGATHER, SEND, RECEIVE = 1, 3, 5, 10, 11
F32 = 7
OPERATION = struct.Struct("<HHIIBBBBBBHiIIQQQQQQ")


def record(kind, body):
    return struct.pack("<HHI", kind, 0, len(body)) + body


def text(value):
    return struct.pack("<H", len(value)) + value


def communicator(number, token, rank, members, name):
    fields = struct.pack("<IIQQiiB", number, 0, token, 0, members.index(rank), len(members), 0)
    return record(3, fields + text(name) + struct.pack(f"<{len(members)}i", *members))


def opening(rank, size):
    """Each rank is on a host of its own."""
    about = struct.pack("<QQQiiI", 1, rank, rank, rank, size, 100) + text(b"host") + text(b"0.1")
    clock = record(2, struct.pack("<QQ", 0, 10**18))
    world = communicator(1, 1, rank, list(range(size)), b'the "world"\n\xff')
    return b"GYRETRC\n\1\0\0\0" + record(1, about) + clock + world


def operation(time, kind, sizes, sequence=0, *, comm=1, peer=0, tag=0, group=0):
    fields = (comm, kind, 0, F32, 0, 2, 0, 0, peer, tag, group, sequence, *sizes)
    return OPERATION.pack(4, 0, OPERATION.size - 8, *fields, time, time + 1000, time + 6000)


END = record(7, bytes(8))


def recording(rank):
    """Of four ranks: each collective, two on a half, an all-to-all as a group, and a ring."""
    half = [rank % 2, rank % 2 + 2]
    parts = [opening(rank, 4), communicator(2, 2 + rank % 2, rank, half, b"half")]
    sizes = [(64, 64)] * 2 + [(256, 64), (64, 64), (64, 256), (64, 256), (256, 64), (256, 256)]
    for kind, size in enumerate([*sizes, (0, 0)], 1):
        parts.append(operation(kind * 10000, kind, size, kind))
    parts.append(operation(100000, ALLGATHER, (8, 16), 1, comm=2))
    parts.append(operation(110000, REDUCESCATTER, (16, 8), 2, comm=2))
    for peer in range(4):
        parts.append(operation(120000, SEND, (4 * peer, 0), peer=peer, group=1))
        parts.append(operation(120000, RECEIVE, (0, 4 * rank), peer=peer, group=1))
    parts.append(operation(130000, SEND, (32, 0), peer=(rank + 1) % 4, tag=7, group=2))
    parts.append(operation(130000, RECEIVE, (0, 32), peer=(rank - 1) % 4, tag=7, group=2))
    parts.append(operation(140000, ALLGATHER, (8, 16), 3, comm=2))
    parts.append(record(8, struct.pack("<III", 10000, 1000, 5000)))  # a repeat of that
    return b"".join(parts) + END


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def node(number, node_type, after=(), **attributes):
    body = field(1, number) + field(3, node_type) + b"".join(field(5, other) for other in after)
    for name, value in attributes.items():
        if isinstance(value, list):
            written = field(10, b"".join(field(1, item) for item in value))
        else:
            written = field(9 if isinstance(value, int) else 29, value)
        body += field(10, field(1, name.encode()) + written)
    return varint(len(body)) + body


def chakra(rank):
    """Of two ranks."""
    other, varied = 1 - rank, {"comm_size": 16, "gyre_output_size": 8}
    nodes = [
        node(1, 4, [2]),
        node(2, 7, [1], comm_type=1, comm_size=8, gyre_root=1, gyre_reduction=b"max"),
        node(3, 5, [2], comm_dst=other, comm_size=8, comm_tag=1, pg_name=b"1"),
        node(4, 6, [3], comm_src=other, comm_size=8, comm_tag=1, pg_name=b"1"),
        node(5, 7, [4], comm_type=6, comm_size=12, gyre_blocks=[4, 8], gyre_dtype=b"f16"),
        node(6, 7, [9], comm_type=6, comm_size=16, gyre_output_size=8 + 16 * rank),
        node(7, 7, comm_type=7, pg_name=b"1", gyre_memory=b"gpu", **varied),
    ]
    header = field(2, field(1, b"schema") + field(29, b"1.0.1"))
    return varint(len(header)) + header + b"".join(nodes)


def write_corpus(target, folder):
    if target == "recording":
        failure = record(6, struct.pack("<IiQB", 1, 0, 5, 10) + text(b"lost"))
        inputs = [map(recording, range(4)), [recording(1) + record(5, bytes(16)) + failure]]
    else:
        inputs = [
            [b'{"1": [1, 0]}', chakra(0), chakra(1)],
            [b"", chakra(0), chakra(1), chakra(1)],
            [b"", chakra(0)],
            [b"", gzip.compress(chakra(0), mtime=0)],
        ]
    for number, parts in enumerate(inputs):
        Path(folder, f"seed-{number}").write_bytes(b"@@@@".join(parts))


if __name__ == "__main__":
    write_corpus(*sys.argv[1:])
