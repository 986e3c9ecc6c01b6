"""Gyre as vLLM's device communicator. VLLM_USE_GYRE=1 turns it on; see docs/vllm.md."""

import functools
import logging

import gyre

# The plug-in leans on vLLM's internals, so these are the releases that it has run with.
KNOWN_RELEASES = ("0.26", "0.32", "0.36")

# Under vLLM's logger, which has its handlers and its level.
logger = logging.getLogger("vllm.gyre")


def release() -> str:
    """vLLM's major and minor version."""
    import vllm

    return ".".join(vllm.__version__.split(".")[:2])


@functools.cache
def activate() -> None:
    """Makes this process's vLLM use Gyre. vLLM calls it in each process, before it has workers."""
    import vllm

    if release() not in KNOWN_RELEASES:
        raise gyre.UnsupportedError(
            f"Gyre {gyre.__version__} knows vLLM {', '.join(KNOWN_RELEASES)}, but this is vLLM "
            f"{vllm.__version__}: install one of those, or unset VLLM_USE_GYRE"
        )

    from gyre.vllm import _groups, _platform, _worker

    _platform.install()
    _groups.keep_siblings()
    _worker.install()
