"""Each operation on host buffers, against NumPy on the data of all ranks."""

import array
import ctypes
import functools
import mmap

import numpy as np
import pytest
from job import on_ranks

import gyre

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]


def everyones(comm, shape, dtype="float32"):
    """Small whole numbers, so that sums are exact. All ranks draw the same."""
    return np.random.default_rng(7).integers(1, 6, (comm.size, *shape)).astype(dtype)


def same(got, expected):
    np.testing.assert_array_equal(got, expected)


@on_ranks(3)
def test_allreduce_has_every_type_and_reduction(comm):
    reductions = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
    bitwise = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    for dtype in INTEGERS + FLOATS:
        data = everyones(comm, (5, 7), dtype)
        for op, reference in (reductions | (bitwise if dtype in INTEGERS else {})).items():
            x = data[comm.rank].copy()
            assert comm.allreduce(x, op=op) is x
            same(x, functools.reduce(reference, data))
    flags = everyones(comm, (40,)) > 2
    same(comm.allreduce(flags[comm.rank].copy(), op="and"), flags.all(0))
    same(comm.allreduce(np.full(3, comm.rank * 2.0), op="avg"), 2)
    same(comm.allreduce(np.array([comm.rank + 2j], "complex64")), 3 + 6j)
    same(comm.allreduce(np.ones(2), scale=comm.rank + 0.5), 4.5)
    same(comm.allreduce(np.array(1.5)), 4.5)
    assert comm.allreduce(np.zeros((0, 3))).shape == (0, 3)


@on_ranks(2)
def test_a_large_allreduce_leaves_its_input_alone(comm):
    data = everyones(comm, (1 << 21,))
    x = data[comm.rank].copy()
    x.flags.writeable = False
    same(comm.allreduce(x, np.empty_like(x)), data.sum(0))
    same(x, data[comm.rank])


@on_ranks(2)
def test_the_standard_librarys_buffers_serve(comm):
    assert list(comm.allreduce(array.array("d", [1, 2]))) == [2, 4]
    assert list(comm.allreduce((ctypes.c_int32 * 2)(3, 4))) == [6, 8]
    assert comm.allreduce(b"\1\2", bytearray(2)) == b"\2\4"
    assert comm.broadcast(bytearray(4) if comm.rank else b"text") == b"text"
    with mmap.mmap(-1, 1 << 20, prot=mmap.PROT_READ) as unwritable:
        assert not any(comm.broadcast(bytearray(b"x" * (1 << 20)) if comm.rank else unwritable)[:])
    one_in_bfloat16 = np.array([0x3F80], "uint16")
    same(comm.allreduce(one_in_bfloat16, dtype="bfloat16"), 0x4000)
    same(comm.allreduce(np.array([0x38], "uint8"), dtype="float8_e4m3fn"), 0x40)
    records = np.array([(comm.rank, b"abc")], [("Order", ">i4"), ("name", "S3")])
    assert comm.allgather(records, np.zeros(2, records.dtype)).tolist() == [
        (0, b"abc"),
        (1, b"abc"),
    ]
    for dtype in "M8[s]", "m8[ms]", "M8[D],i2":
        times = np.array([1, 2]).astype(dtype)
        assert (comm.allgather(times[comm.rank :][:1], np.zeros(2, dtype)) == times).all()


@on_ranks(3)
def test_collectives_with_a_root(comm):
    data, rank = everyones(comm, (3, 4)), comm.rank
    same(comm.broadcast(data[rank].copy(), root=2), data[2])
    same(comm.broadcast(data[1] if rank == 1 else None, np.empty((3, 4), "f"), root=1), data[1])
    same(comm.scatter(data[2] if rank == 2 else None, np.empty(4, "f"), root=2), data[2, rank])
    reduced = comm.reduce(data[rank].copy(), root=1)
    gathered = comm.gather(data[rank], np.empty_like(data) if rank == 1 else None, root=1)
    same(reduced, data.sum(0) if rank == 1 else None)
    same(gathered, data if rank == 1 else None)
    comm.barrier()


@on_ranks(3)
def test_collectives_with_equal_blocks(comm):
    data, rank = everyones(comm, (3, 4)), comm.rank
    same(comm.allgather(data[rank], np.empty_like(data)), data)
    same(comm.reducescatter(data[rank], np.empty(4, "f"), op="max"), data.max(0)[rank])
    same(comm.alltoall(data[rank], np.empty((3, 4), "f")), data[:, rank])
    same(comm.alltoall(data[rank].copy()), data[:, rank])


@on_ranks(3)
def test_collectives_with_unequal_blocks(comm):
    rank, counts, offsets = comm.rank, [2, 0, 3], [4, 0, 1]
    for dtype in ("int16", "complex64"):
        data = everyones(comm, (6,), dtype)
        out = np.zeros(6, dtype)
        comm.allgather(data[rank, : counts[rank]], out, counts=counts, offsets=offsets)
        same(out, [0, *data[2, :3], *data[0, :2]])
        out = comm.reducescatter(data[rank], np.empty(counts[rank], dtype), counts=np.array(counts))
        same(out, np.split(data.sum(0), [2, 2, 5])[rank])
        out = np.empty((3, counts[rank]), dtype)
        comm.alltoall(data[rank], out, counts=counts, out_counts=[counts[rank]] * 3)
        same(out, np.split(data, [2, 2, 5], axis=1)[rank])


@on_ranks(3)
def test_blocks_may_be_a_list_of_buffers(comm):
    data, rank = everyones(comm, (3, 4)), comm.rank
    outs = comm.allgather(data[rank, 0, : rank + 1], [np.empty(n, "f") for n in (1, 2, 3)])
    same(np.concatenate(outs), np.concatenate([data[i, 0, : i + 1] for i in range(3)]))
    blocks = [data[rank, i].copy() for i in range(3)]
    same(comm.reducescatter(blocks, np.empty(4, "f")), data.sum(0)[rank])
    outs = [None if i == rank else np.empty(4, "f") for i in range(3)]
    blocks[rank] = None
    comm.alltoall(blocks, outs)
    same([each for each in outs if each is not None], np.delete(data[:, rank], rank, 0))


@on_ranks(2)
def test_allreduce_rmsnorm(comm):
    data, residual, weight = (
        everyones(comm, (3, 16)),
        np.ones((3, 16), "f"),
        np.arange(16, dtype="f"),
    )
    total = data.sum(0) + 1
    expected = total / np.sqrt((total**2).mean(1, keepdims=True) + 0.25) * weight
    x = data[comm.rank].copy()
    apart = comm.allreduce_rmsnorm(x, residual, weight, 0.25, np.empty_like(x), np.empty_like(x))
    comm.allreduce_rmsnorm(x, residual, weight, epsilon=0.25)
    for out, new_residual in (apart, (x, residual)):
        np.testing.assert_allclose(out, expected, rtol=1e-6)
        same(new_residual, total)


@on_ranks(2)
def test_rmsnorm_scatters_offsets_its_weight_and_casts(comm):
    x = np.arange(comm.size * 512, dtype="f").reshape(-1, 256) % 7
    total = comm.size * x[2 * comm.rank : 2 * comm.rank + 2] + 1
    expected = 3 * total / np.sqrt((total**2).mean(1, keepdims=True))
    for groups in 1, 2:
        residual, out = np.ones((2, 2, 256), "f")
        cast = {"fp8_out": np.zeros((2, 256), "B"), "fp8_scales": np.zeros((2, groups), "f")}
        weight = np.full(256, 2, "f")
        comm.reducescatter_rmsnorm(x, residual, weight, 0, out, weight_offset=1, **cast)
        assert np.array_equal(residual, total) and np.allclose(out, expected)
        assert np.array_equal(
            cast["fp8_scales"], out.reshape(2, groups, -1).max(2) / np.float32(448)
        )
        assert (cast["fp8_out"][out == out.max(1, keepdims=True)] == 0x7E).all()  # which is 448


@on_ranks(2)
def test_dispatch(comm):
    data, counts = everyones(comm, (2, 3, 5)), np.array([[1, 3], [0, 2]], "int32")
    out, got = comm.dispatch(
        data[comm.rank], counts[comm.rank], np.zeros((2, 3, 5), "f"), np.zeros(2, "int32")
    )
    same(got, counts[:, comm.rank])
    for sender, rows in enumerate(got):
        same(out[sender, :rows], data[sender, comm.rank, :rows])
        same(out[sender, rows:], 0)


@on_ranks(2)
def test_messages_bytes_and_objects(comm):
    long = bytes(range(256)) * 4099
    assert comm.broadcast_bytes(bytearray(long) if comm.rank else None, root=1) == long
    assert comm.broadcast_bytes(b"") == b""
    assert comm.broadcast_object({"from": comm.rank}, root=1) == {"from": 1}
    assert comm.broadcast_object(None) is None
    if comm.rank == 1:
        comm.send(np.arange(3.0), 0, tag=5)
        for message in (long, b"", b"too long"):
            comm.send(message, 0)
        comm.send_object(["é", None], 0, 9)
        return
    out = np.zeros(4)
    assert comm.recv(out, tag=5) == gyre.Received(peer=1, nbytes=24)
    same(out, [0, 1, 2, 0])
    assert [comm.recv_bytes(1), comm.recv_bytes()] == [long, b""]
    with pytest.raises(gyre.TruncatedError):
        comm.recv(bytearray(3), 1)
    request = comm.recv_object_async(tag=9)
    assert (request.wait(), request.peer) == (["é", None], 1)
    assert request.wait() is request.wait()


@on_ranks(2)
def test_a_group_exchanges_messages_that_would_block(comm):
    data, peer = everyones(comm, (1 << 20,)), 1 - comm.rank
    out, small = np.empty(1 << 20, "f"), np.ones(1)
    with gyre.group():
        comm.send(data[comm.rank] + 1, peer)  # a temporary, which the group must keep
        with gyre.group():
            assert comm.recv(out, peer) is None
        comm.allreduce(small)
        text = comm.broadcast_object_async("text")
        with pytest.raises(gyre.UsageError, match="_async"):
            comm.recv_bytes()
    same(out, data[peer] + 1)
    assert (small[0], text.wait()) == (2, "text")
    with gyre.group():
        pass
    with pytest.raises(gyre.UsageError, match="no open group"):
        gyre.group_end()


@on_ranks(2)
def test_allocated_memory_lasts_as_long_as_its_views(comm):
    memory = comm.alloc((2, 3), np.float32)
    assert (memory.nbytes, memoryview(memory).shape) == (24, (2, 3))
    x = np.from_dlpack(memory)
    assert x.ctypes.data == memory.address
    same(x, np.zeros((2, 3)))
    np.asarray(memory)[:] = 1
    comm.allreduce(memory)
    comm.allreduce(comm.alloc(4, "bfloat16"))
    del memory
    comm.close()
    same(x, 2)


@on_ranks(2)
def test_puts_and_gets(comm):
    pool = np.zeros(8, "int64")
    with comm.register(pool) as region:
        remote = comm.broadcast_bytes(region.export())
        if comm.rank == 1:
            comm.put(np.array([1, 2]), 0, remote)
            comm.put(np.array([3, 4]), 0, remote, [(8, 16, 8)])
            comm.put(
                np.array([5, 6]), 0, remote, np.array([[0, 48, 16]]), notice=b"in", notice_tag=3
            )
            same(comm.get(np.zeros(2, "int64"), 0, remote, [(0, 8, 16)]), [2, 4])
            with pytest.raises(gyre.InvalidError):
                comm.put(np.zeros(9), 0, remote)
        else:
            assert comm.recv_bytes(1, 3) == b"in"
            same(pool, [1, 2, 4, 0, 0, 0, 5, 6])
        comm.barrier()
    comm.barrier()
    with pytest.raises(gyre.DeniedError):
        comm.put(pool, 0, remote)
    comm.barrier()


@on_ranks(2)
def test_prepared_and_strided_blocks(comm):
    cache = np.zeros((4, 3, 2), "int64")  # pages, tokens, heads; the origin has the second head
    with comm.register(cache) as region:
        remote = comm.broadcast_bytes(region.export())
        if comm.rank == 1:
            own = np.arange(12).reshape(4, 3)
            pages = np.array([(24 * page, 48 * page + 8, 8) for page in range(4)])
            rows = {"rows": 3, "local_stride": 8, "remote_stride": 16}
            comm.put(own, 0, remote, pages, local_indices=[], remote_indices=[], **rows)
            indices = {"local_indices": range(1, 3), "remote_indices": np.array([3, 0])}
            comm.put(own, 0, remote, pages, notice=b"", **indices, **rows)
            same(comm.get(np.zeros_like(own), 0, remote, pages, **indices, **rows)[1:3], own[1:3])
        else:
            comm.recv_bytes(1)
            same(cache[..., 0], 0)
            same(cache[..., 1], [[6, 7, 8], [0, 0, 0], [0, 0, 0], [3, 4, 5]])
        comm.barrier()


@on_ranks(2)
def test_transfers_pass_each_other_and_end_alone(comm):
    cache = np.zeros(1 << 20, "uint8")
    with comm.register(cache) as region:
        remote = comm.broadcast_bytes(region.export())
        if comm.rank == 1:
            endless = np.tile([0, 0, cache.size], (100_000, 1))
            request = comm.put_async(cache, 0, remote, endless, order_key=1)
            comm.put(cache, 0, remote, order_key=2)
            with pytest.raises(gyre.TimeoutError):
                comm.put(cache, 0, remote, order_key=1, timeout=0.01)
            request.cancel()
            with pytest.raises(gyre.CancelledError):
                request.wait()
        comm.barrier()


@on_ranks(3)
def test_split(comm):
    part = comm.split(None if comm.rank == 1 else 0, -comm.rank, name="ends")
    if comm.rank == 1:
        assert part is None
        return
    with part:
        assert (part.size, part.former_ranks) == (2, (2, 0))
        same(part.allreduce(np.array([comm.rank + 1])), 4)


@on_ranks(2)
def test_queries(comm):
    assert (comm.size, comm.rank, comm.gpu) == (2, gyre.local_rank(), None)
    assert repr(comm) == f"<gyre.Communicator, rank {comm.rank} of 2>"
    comm.allreduce(np.ones(8))
    counters = comm.counters()
    assert (counters.operations, counters.bytes_in, sum(counters.latency)) == (1, 64, 1)
    assert comm.path(1 - comm.rank) == comm.survey(1 - comm.rank)[-1].name == "shm"
    assert comm.idle() and comm.error is None
    comm.synchronize()
    assert gyre.setting("size") == ("2", "GYRE_SIZE")
    assert gyre.loop_name() in {fact.value for fact in gyre.survey() if fact.topic == "loop"}
    comm.barrier()
