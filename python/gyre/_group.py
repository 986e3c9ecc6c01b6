"""Groups, as a context manager."""

from types import TracebackType

from gyre import _core


class group:
    """The collectives and messages that this thread submits in the block progress together.

    None of them blocks. `with` then waits if there are host operations, and `async with` awaits
    them all. The group belongs to the thread, so do not await inside the block.
    """

    __module__ = "gyre"

    def __enter__(self) -> None:
        _core.group_begin()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None:
            _core.group_end()
        else:
            _core._group_abandon(error)

    async def __aenter__(self) -> None:
        _core.group_begin()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None:
            await _core.group_end_async()
        else:
            _core._group_abandon(error)
