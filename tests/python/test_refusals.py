"""Bad arguments get a clear exception, and leave the buffers and the communicator alone."""

import builtins
import inspect
import pickle

import numpy as np
import pytest

import gyre


@pytest.fixture(scope="module")
def comm():
    with gyre.Communicator(0, 1, id=gyre.create_id(), gpu=False) as made:
        yield made


def ones(*shape, dtype="f"):
    return np.ones(shape, dtype)


COUNTS = ones(1, dtype="int32")
DAYS, SECONDS = ones(1, dtype="M8[D]"), ones(1, dtype="M8[s]")


def put_by_index(comm, local, remote):
    comm.put(b"", 0, bytes(32), [(0, 0, 0)], local_indices=local, remote_indices=remote)


REFUSALS = [
    (ValueError, "x is not contiguous", lambda c: c.allreduce(ones(8)[::2])),
    (ValueError, "x is not contiguous", lambda c: c.allreduce(ones(2, 3).T)),
    (ValueError, "out is not contiguous", lambda c: c.allreduce(ones(4), ones(4)[::-1])),
    (ValueError, "x is read-only", lambda c: c.allreduce(b"1234")),
    (ValueError, "out is read-only", lambda c: c.recv(b"1234")),
    (ValueError, "x is read-only", lambda c: c.register(b"1234").export()),
    (TypeError, "x needs a tensor.*list", lambda c: c.allreduce([1.0])),
    (TypeError, "x needs a tensor.*str", lambda c: c.send("text", 0)),
    (TypeError, "x cannot be None", lambda c: c.allreduce(None)),
    (TypeError, "Python objects", lambda c: c.broadcast(ones(1, dtype=object))),
    (TypeError, "Python objects", lambda c: c.broadcast(ones(1, dtype="M8[s],O"))),
    (TypeError, "not reduce", lambda c: c.allreduce(ones(1, dtype=">f4"))),
    (TypeError, "not reduce", lambda c: c.allreduce(ones(1, dtype="m8[s]"))),
    (TypeError, "out is int32, but x is float32", lambda c: c.allreduce(ones(1), COUNTS)),
    (TypeError, r"out is datetime64\[s\], but x is .*\[D\]", lambda c: c.allgather(DAYS, SECONDS)),
    (TypeError, "out is datetime64", lambda c: c.alltoall([DAYS], [SECONDS])),
    (TypeError, "complex", lambda c: c.allreduce(ones(1, dtype="F"), op="max")),
    (TypeError, "no dtype 'float'", lambda c: c.allreduce(ones(1), dtype="float")),
    (ValueError, "no whole number of float64", lambda c: c.allreduce(ones(1), dtype="float64")),
    (ValueError, "out has 3 elements, but needs 4", lambda c: c.allreduce(ones(4), ones(3))),
    (ValueError, "out has 3 elements, but needs 4", lambda c: c.allgather(ones(4), ones(3))),
    (ValueError, "x has 4 elements, but needs 3", lambda c: c.scatter(ones(4), ones(3))),
    (ValueError, "ends at 3", lambda c: c.allgather(ones(2), ones(2), counts=[2], offsets=[1])),
    (ValueError, "counts has 2 entries", lambda c: c.allgather(ones(1), ones(1), counts=[1, 1])),
    (ValueError, "-1 is not between", lambda c: c.allgather(ones(1), ones(1), counts=[-1])),
    (ValueError, "out has 2 blocks", lambda c: c.allgather(ones(1), [ones(1), ones(1)])),
    (TypeError, "both need counts", lambda c: c.alltoall(ones(1), ones(1), counts=[1])),
    (ValueError, "rows of x", lambda c: c.allreduce_rmsnorm(ones(2, 4), ones(2, 4), ones(2), 0)),
    (ValueError, "shape", lambda c: c.dispatch(ones(4), COUNTS, ones(4), COUNTS.copy())),
    (TypeError, "needs int32", lambda c: c.dispatch(ones(1, 4), ones(1), ones(1, 4), COUNTS)),
    (ValueError, "none of sum, prod", lambda c: c.allreduce(ones(1), op="mean")),
    (gyre.InvalidError, "xor", lambda c: c.allreduce(ones(1), op="xor")),
    (ValueError, "root is 1", lambda c: c.broadcast(ones(1), root=1)),
    (gyre.InvalidError, "peer", lambda c: c.send(b"", 1)),
    (ValueError, "out of range", lambda c: c.send(b"", 1 << 32)),
    (ValueError, "0 or more seconds", lambda c: c.barrier(timeout=float("nan"))),
    (ValueError, "takes no stream", lambda c: c.allreduce(ones(1), stream=0)),
    (gyre.UnsupportedError, "gpu=False", lambda c: c.alloc(1, gpu=True)),
    (ValueError, "too large", lambda c: c.alloc((1 << 40, 1 << 40))),
    (ValueError, "such an id has 32", lambda c: c.put(b"", 0, b"short")),
    (ValueError, "three numbers", lambda c: c.put(b"", 0, bytes(32), [(0, 0)])),
    (TypeError, "remote_indices", lambda c: c.put(b"", 0, bytes(32), [], local_indices=[])),
    (ValueError, "has 1 entries", lambda c: put_by_index(c, [0], [])),
    (TypeError, "64-bit integers in one", lambda c: put_by_index(c, ones(1), [0])),
    (ValueError, "rows must be", lambda c: c.put(b"", 0, bytes(32), rows=0)),
    (TypeError, "unexpected keyword argument 'tag'", lambda c: c.allreduce(ones(1), tag=1)),
    (TypeError, "multiple values", lambda c: c.allreduce(ones(1), x=ones(1))),
    (TypeError, "at most 2 positional", lambda c: c.allreduce(ones(1), None, "sum")),
    (TypeError, "missing the argument 'peer'", lambda c: c.send(b"")),
    (TypeError, "both rank and size", lambda c: gyre.Communicator(0)),
    (ValueError, "null character", lambda c: c.split(0, name="a\0b")),
    (gyre.InvalidError, "liveness", lambda c: gyre.init("liveness=17s")),
]


@pytest.mark.parametrize(("kind", "text", "call"), REFUSALS, ids=[row[1] for row in REFUSALS])
def test_refusal(comm, kind, text, call):
    with pytest.raises(kind, match=text):
        call(comm)
    comm.barrier()


def test_buffers_are_let_go_of(comm):
    data = bytearray(4)
    with pytest.raises(ValueError, match="elements"):
        comm.allreduce(data, bytearray(3))
    comm.allreduce(data)
    request = comm.recv_async(data)
    with pytest.raises(BufferError):  # which says that somebody has a view
        data.append(0)
    comm.send(b"1234", 0)
    request.wait()
    data.append(0)


@pytest.mark.parametrize("versioned", [False, True])
def test_a_buffer_that_has_only_dlpack(comm, versioned):
    class Tensor:
        def __init__(self, array):
            self.__dlpack_device__ = array.__dlpack_device__
            self.__dlpack__ = array.__dlpack__ if versioned else lambda stream: array.__dlpack__()

    out = np.zeros(3, "f")
    comm.allreduce(Tensor(ones(3)), Tensor(out), scale=2)
    assert out.tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="not contiguous"):
        comm.allreduce(Tensor(out[::2]))
    if versioned:
        out.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            comm.allreduce(Tensor(out))


def test_a_closed_communicator_says_so(comm):
    part = comm.split(0)
    part.close()
    part.close()
    assert part.closed
    with pytest.raises(gyre.UsageError, match="closed"):
        part.barrier()


@pytest.mark.parametrize("kind", [gyre.Error, *gyre.Error.__subclasses__()])
def test_exceptions_pickle_with_their_rank(kind):
    assert getattr(gyre, kind.__name__) is kind
    copy = pickle.loads(pickle.dumps(kind("the cause", 3)))
    assert (type(copy), str(copy), copy.rank) == (kind, "the cause", 3)


def test_a_receive_that_times_out_ends_alone(comm):
    with pytest.raises(gyre.TimeoutError) as caught:
        comm.recv_bytes(timeout=0)
    assert isinstance(caught.value, builtins.TimeoutError)
    request = comm.recv_bytes_async()
    with pytest.raises(builtins.TimeoutError, match="not completed yet"):
        request.wait(0.01)
    assert not request.done()
    comm.send(b"late", 0)
    assert request.wait() == b"late"


def test_help_shows_what_the_stub_says(comm):
    assert list(inspect.signature(comm.send).parameters)[:3] == ["x", "peer", "tag"]
    assert "hold" in inspect.signature(gyre.Communicator).parameters
    assert "in place" in comm.allreduce.__doc__
