"""Awaiting a Request: the loop watches the queue's descriptor, and drains it."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Generator
from typing import Any, TypeVar

from gyre import _core

T = TypeVar("T")

# A failed GPU operation holds its stream, and so does not complete, until somebody asks about it.
_GPU_POLL_SECONDS = 0.05

_attached: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
os.register_at_fork(after_in_child=_attached.clear)  # a child makes a queue of its own


def attach_if_running() -> None:
    loop = asyncio._get_running_loop()
    if loop is not None and loop not in _attached:
        loop.add_reader(_core.fileno(), _core.drain)
        _attached.add(loop)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _poll(request: _core.Request[Any], future: asyncio.Future[None]) -> None:
    if not future.done() and not request.done():
        future.get_loop().call_later(_GPU_POLL_SECONDS, _poll, request, future)


def _completion(request: _core.Request[Any], on_gpu: bool) -> Generator[Any, None, None]:
    if request.done():
        return
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()

    def wake(_: object) -> None:
        if asyncio._get_running_loop() is loop:
            _resolve(future)
        else:
            with contextlib.suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(_resolve, future)

    request.add_done_callback(wake)
    timer = loop.call_later(_GPU_POLL_SECONDS, _poll, request, future) if on_gpu else None
    try:
        yield from future
    finally:
        if timer:
            timer.cancel()


def wait(request: _core.Request[T], on_gpu: bool) -> Generator[Any, None, T]:
    try:
        yield from _completion(request, on_gpu)
    except asyncio.CancelledError:
        # The caller's next receive must not be posted before this one's fate is known.
        if request._abandon():
            yield from _completion(request, on_gpu)
        raise
    return request.wait()
