"""A thread that unmaps the graph inputs that peers have freed, while a CUDA communicator is open.

Their memory stays allocated until then, and a program that only replays graphs makes no call in
which Gyre would do it.
"""

import atexit
import os
import threading

import gyre

_PAUSE_SECONDS = 0.25

# By the process's id, so that a forked child starts its own.
_running: dict[int, tuple[threading.Thread, threading.Event]] = {}


def _reclaim(is_stopped: threading.Event) -> None:
    while not is_stopped.wait(_PAUSE_SECONDS):
        gyre.try_release_mappings()


def start() -> None:
    is_stopped = threading.Event()
    thread = threading.Thread(target=_reclaim, args=[is_stopped], name="gyre-reclaim", daemon=True)
    if _running.setdefault(os.getpid(), (thread, is_stopped))[0] is thread:
        thread.start()


@atexit.register
def stop() -> None:
    """The CUDA driver must not end under a call."""
    if running := _running.pop(os.getpid(), None):
        thread, is_stopped = running
        is_stopped.set()
        thread.join()
