"""An exception class for each of gyre.h's statuses."""

import builtins


class Error(RuntimeError):
    """A failure that Gyre reports. `rank` is the rank at fault, if there is one."""

    __module__ = "gyre"

    def __init__(self, message: str = "", rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "gyre"


class InvalidError(Error, ValueError):
    """A bad argument or setting."""


class UsageError(Error):
    """A call at the wrong time or on the wrong thread."""


class NoMemoryError(Error):
    """An allocation failed."""


class OperatingSystemError(Error):
    """The operating system refused."""


class CudaError(Error):
    """The CUDA driver refused."""


class UnsupportedError(Error):
    """This build, machine or communicator cannot do that."""


class BusyError(Error):
    """No room now, or still in use. Nothing was changed."""


class TimeoutError(Error, builtins.TimeoutError):
    """An operation's deadline passed."""


class PeerLostError(Error):
    """A peer died, fell silent or broke the protocol."""


class MismatchError(Error):
    """Ranks disagree."""


class DeniedError(Error):
    """The key is missing or wrong, or a region is closed."""


class AbortedError(Error):
    """A rank aborted the communicator."""


class CancelledError(Error):
    """The operation was cancelled, or its communicator was closed on this rank."""


class ClosedError(Error):
    """A rank closed the communicator: a clean end, not a death."""


class TruncatedError(Error):
    """A message was longer than its receive."""


class ExcludedError(Error):
    """A shrink goes on without this rank."""


class NoQuorumError(Error):
    """Too few ranks are left to shrink to."""


_BY_STATUS: dict[str, type[Error]] = {
    "GYRE_ERR_INVALID": InvalidError,
    "GYRE_ERR_USAGE": UsageError,
    "GYRE_ERR_NO_MEMORY": NoMemoryError,
    "GYRE_ERR_SYSTEM": OperatingSystemError,
    "GYRE_ERR_CUDA": CudaError,
    "GYRE_ERR_UNSUPPORTED": UnsupportedError,
    "GYRE_ERR_BUSY": BusyError,
    "GYRE_ERR_TIMEOUT": TimeoutError,
    "GYRE_ERR_PEER_LOST": PeerLostError,
    "GYRE_ERR_MISMATCH": MismatchError,
    "GYRE_ERR_DENIED": DeniedError,
    "GYRE_ERR_ABORTED": AbortedError,
    "GYRE_ERR_CANCELLED": CancelledError,
    "GYRE_ERR_CLOSED": ClosedError,
    "GYRE_ERR_TRUNCATED": TruncatedError,
    "GYRE_ERR_EXCLUDED": ExcludedError,
    "GYRE_ERR_NO_QUORUM": NoQuorumError,
}


def from_status(status: str, message: str, rank: int | None) -> Error:
    return _BY_STATUS[status](message, rank)


def describe(error: BaseException) -> bytes:
    """An exception as the cause of an abort."""
    text = ": ".join(filter(None, [type(error).__name__, str(error)]))
    return text.replace("\0", " ").encode(errors="replace")
