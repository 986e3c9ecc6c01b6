"""A tiny array library on the CUDA driver alone, so that it works on the emulator too. Like CuPy,
it has a current stream, and gives its arrays by __dlpack__ and __cuda_array_interface__."""

import contextlib
import ctypes
import functools
import threading

import numpy as np

HANDLE = ctypes.c_void_p
current = [None]  # a Stream, or None for the default


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if code := getattr(driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {code}")


def create(name, *arguments):
    handle = HANDLE()
    call(name, ctypes.byref(handle), *arguments)
    return handle


def current_handle():
    return current[-1].handle if current[-1] else None


def synchronize():
    call("cuStreamSynchronize", current_handle())


def is_mapped(array):
    memory_type, answer = 2, ctypes.c_uint64()
    return driver().cuPointerGetAttribute(ctypes.byref(answer), memory_type, array.address) == 0


class Stream:
    def __init__(self):
        self.handle = create("cuStreamCreate", 1)  # non-blocking

    def __cuda_stream__(self):
        return 0, self.handle.value

    def __enter__(self):
        current.append(self)
        return self

    def __exit__(self, *_):
        current.pop()

    @contextlib.contextmanager
    def stalled(self):
        """The stream goes no further until the block ends."""
        opened = threading.Event()
        self.stall = ctypes.CFUNCTYPE(None, HANDLE)(lambda _: opened.wait() and None)
        call("cuLaunchHostFunc", self.handle, self.stall, None)
        try:
            yield
        finally:
            opened.set()

    def capture(self, work):
        """Returns a function that launches the graph on this stream."""
        graph = HANDLE()
        call("cuStreamBeginCapture_v2", self.handle, 0)
        work()
        call("cuStreamEndCapture", self.handle, ctypes.byref(graph))
        instance = create("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        return lambda: call("cuGraphLaunch", instance, self.handle)


class DLTensorStart(ctypes.Structure):
    _fields_ = (("data", HANDLE), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


class Array:
    """Its memory is never freed."""

    def __init__(self, values, dtype="float32", address=None):
        self.host = np.array(values, dtype)
        self.size = ctypes.c_size_t(self.host.nbytes)
        self.address = HANDLE(address) if address else create("cuMemAlloc_v2", self.size)
        device = ctypes.c_int()
        call("cuCtxGetDevice", ctypes.byref(device))
        self.device = device.value
        self.write(values)

    def copy(self, name, to, source):
        call(name, to, source, self.size, current_handle())
        synchronize()

    def write(self, values):
        self.host[...] = values
        self.copy("cuMemcpyHtoDAsync_v2", self.address, HANDLE(self.host.ctypes.data))

    def read(self):
        self.copy("cuMemcpyDtoHAsync_v2", HANDLE(self.host.ctypes.data), self.address)
        return self.host.tolist()

    @property
    def __cuda_array_interface__(self):
        return {"version": 3, "stream": current[-1].handle.value if current[-1] else 1}

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        """NumPy's capsule, pointed at the GPU."""
        capsule = self.host.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensorStart), ctypes.py_object, HANDLE)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        tensor[0] = DLTensorStart(self.address, 2, self.device)
        return capsule
