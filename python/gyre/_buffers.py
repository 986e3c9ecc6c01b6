"""What the extension asks of buffers and streams that have no interface in C."""

from typing import Any

_CUDA_DEVICES = (2, 13)  # DLPack's numbers for device memory and managed memory
_NO_SYNCHRONISATION = -1


def export(buffer: Any, name: str) -> object:
    """A DLPack capsule. The operation runs on the buffer's own stream, so nothing need wait."""
    if not hasattr(buffer, "__dlpack__"):
        raise TypeError(
            f"{name} needs a tensor, an array or bytes (DLPack or the buffer protocol), "
            f"not {type(buffer)!r}"
        )
    stream = _NO_SYNCHRONISATION if buffer.__dlpack_device__()[0] in _CUDA_DEVICES else None
    try:
        return buffer.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # before DLPack 1.0
        return buffer.__dlpack__(stream=stream)


def current_stream(buffer: object) -> object:
    """The stream that a GPU buffer's library is working on, or None if it does not say."""
    return getattr(buffer, "__cuda_array_interface__", {}).get("stream")


def stream_address(stream: Any) -> object:
    """The cudaStream_t of a stream, or of a GPU buffer's current one."""
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    for attribute in ("cuda_stream", "ptr"):  # PyTorch's and CuPy's
        if hasattr(stream, attribute):
            return getattr(stream, attribute)
    if (address := current_stream(stream)) is None:
        raise TypeError(f"stream needs a CUDA stream or a GPU buffer, not {type(stream)!r}")
    return address
