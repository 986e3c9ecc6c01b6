"""The entry point that every vLLM calls. It is outside the package, so that it loads nothing."""

import os

VARIABLE = "VLLM_USE_GYRE"


def wanted() -> bool:
    value = os.environ.get(VARIABLE, "").strip().lower()
    if value in ("1", "true", "yes", "on"):
        return True
    if value in ("", "0", "false", "no", "off"):
        return False
    raise ValueError(f"{VARIABLE} is {os.environ[VARIABLE]!r}: set it to 1 or 0")


def register() -> None:
    if VARIABLE in os.environ:
        from vllm import envs

        # vLLM warns of variables that it does not know, and keys its compiled graphs by the others.
        envs.environment_variables[VARIABLE] = wanted
    if wanted():
        import gyre.vllm

        gyre.vllm.activate()
