"""A rank of `gyre run --nccl` that uses cupy.cuda.nccl. It compiles no kernel of CuPy's."""

import os
import pickle
import time

import by_pointer
import cupy
import numpy as np
import turns
from cupy.cuda import nccl

RANK, SIZE = int(os.environ["GYRE_RANK"]), int(os.environ["GYRE_SIZE"])
COUNT = 100_003
ROOT = SIZE - 1
FLOAT, SUM = nccl.NCCL_FLOAT32, nccl.NCCL_SUM

# A row for each rank, of a block for each rank.
INPUTS = np.random.default_rng(0).integers(100, size=(SIZE, SIZE, COUNT)).astype(np.float32)


def share_id() -> bytes:
    place = turns.folder() / "id"
    if RANK == 0:
        draft = place.with_suffix(".new")
        draft.write_bytes(pickle.dumps(nccl.get_unique_id()))
        draft.rename(place)
    while not place.exists():
        time.sleep(turns.POLL_S)
    return pickle.loads(place.read_bytes())


def run_operations(comm: nccl.NcclCommunicator, stream: int) -> None:
    mine, result = cupy.asarray(INPUTS[RANK]), cupy.empty(SIZE * COUNT, np.float32)
    source, target = mine.data.ptr, result.data.ptr
    total = INPUTS.sum(0)

    def expect(name: str, expected: np.ndarray) -> None:
        np.testing.assert_array_equal(result.get()[: expected.size], expected.ravel(), name)
        comm.check_async_error()

    comm.allReduce(source, target, COUNT, FLOAT, SUM, stream)
    expect("allReduce", total[0])
    comm.reduce(source, target, COUNT, FLOAT, nccl.NCCL_MAX, ROOT, stream)
    expect("reduce", INPUTS.max(0)[0] if RANK == ROOT else total[0])
    comm.broadcast(source, target, COUNT, FLOAT, ROOT, stream)
    expect("broadcast", INPUTS[ROOT, 0])
    comm.reduceScatter(source, target, COUNT, FLOAT, SUM, stream)
    expect("reduceScatter", total[RANK])
    comm.bcast(target, COUNT, FLOAT, ROOT, stream)
    expect("bcast", total[ROOT])
    comm.allGather(source, target, COUNT, FLOAT, stream)
    expect("allGather", INPUTS[:, 0])
    nccl.groupStart()
    comm.send(source, COUNT, FLOAT, (RANK + 1) % SIZE, stream)
    comm.recv(target, COUNT, FLOAT, (RANK - 1) % SIZE, stream)
    nccl.groupEnd()
    expect("send and recv", INPUTS[RANK - 1, 0])


def suspend_between_replays(comm: nccl.NcclCommunicator, stream: cupy.cuda.Stream) -> None:
    x = cupy.empty(COUNT, np.float32)
    stream.begin_capture()
    comm.allReduce(x.data.ptr, x.data.ptr, COUNT, FLOAT, SUM, stream.ptr)
    graph = stream.end_capture()
    for block in range(SIZE):
        if block > 0:
            with by_pointer.suspended(comm.comm):
                pass
        x.set(INPUTS[RANK, block], stream)
        graph.launch(stream)
        stream.synchronize()
        np.testing.assert_array_equal(x.get(), INPUTS.sum(0)[block], f"replay {block}")


def main() -> None:
    assert not turns.gyre_has_started()
    turns.await_turn()
    comm = nccl.NcclCommunicator(SIZE, share_id(), RANK)
    assert (comm.rank_id(), comm.size(), comm.device_id()) == (RANK, SIZE, 0)
    assert turns.gyre_has_started()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        run_operations(comm, stream.ptr)
        suspend_between_replays(comm, stream)
    comm.destroy()
    turns.say(f"rank {RANK} of {SIZE} ran on Gyre, with CuPy {cupy.__version__}")


if __name__ == "__main__":
    main()
