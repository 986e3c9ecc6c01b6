"""What the entry point does before it touches vLLM, so with a module that only has its version."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys, types
vllm = sys.modules["vllm"] = types.ModuleType("vllm")
vllm.__version__, vllm.envs = sys.argv[1], types.SimpleNamespace(environment_variables={})
import _gyre_vllm
_gyre_vllm.register()
print(*sorted(name for name in sys.modules if "gyre" in name and "editable" not in name))
"""


def register(value, version="0.36.0"):
    variables = {name: text for name, text in os.environ.items() if name != "VLLM_USE_GYRE"}
    if value is not None:
        variables["VLLM_USE_GYRE"] = value
    command = [sys.executable, "-c", PROGRAM, version]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("value", [None, "", "0", "False", " off\r"])
def test_unless_asked_it_loads_nothing_and_takes_any_vllm(value):
    result = register(value, "9.9.0")
    assert (result.returncode, result.stdout, result.stderr) == (0, "_gyre_vllm\n", "")


@pytest.mark.parametrize(
    ("value", "version"), [("1", "0.37.0"), ("TRUE ", "0.3.6"), ("1", "0.360.0+cpu"), ("1", "dev")]
)
def test_it_refuses_a_vllm_that_it_does_not_know(value, version):
    result = register(value, version)
    assert result.returncode == 1
    assert f"this is vLLM {version}: install one of those" in result.stderr.splitlines()[-1]


def test_it_refuses_a_value_that_is_neither_on_nor_off():
    result = register("gyre")
    assert result.stderr.splitlines()[-1] == "ValueError: VLLM_USE_GYRE is 'gyre': set it to 1 or 0"
