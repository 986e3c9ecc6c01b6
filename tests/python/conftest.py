"""What all the Python tests share. They test the `gyre` that this Python imports."""

import functools
import os
import subprocess
import sys

import job
import pytest


@pytest.fixture(scope="session")
def ranks():
    """ranks(function, size=2, *args, env=None, dies=(), timeout=120): see job.run."""
    return job.run


@functools.cache
def lack_of_gpu():
    """Asks in another process, as a child that is forked after cuInit cannot use CUDA."""
    probe = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0) and 100)"
    code = subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode
    return {0: None, 100: "the CUDA driver finds no GPU"}.get(code, "no CUDA driver")


def pytest_runtest_setup(item):
    marks = {mark.name for mark in item.iter_markers()}
    if "real_gpu" in marks and os.environ.get("GPU_TESTS_EMULATED"):
        pytest.skip("the emulator cannot run PyTorch's or CuPy's kernels")
    if marks & {"gpu", "real_gpu"} and lack_of_gpu():
        pytest.skip(lack_of_gpu())


def pytest_addoption(parser):
    parser.addoption("--tap", metavar="FILE", help="add a TAP line for each test to this file")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    write_tap(item.config, report, report.when == "call")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    write_tap(collector.config, report, False)
    return report


def write_tap(config, report, counts_if_passed):
    """For the totals of scripts/test, and for scripts/check-skips."""
    if not (path := config.getoption("tap")) or (report.passed and not counts_if_passed):
        return
    line = f"{'not ok' if report.failed else 'ok'} - {report.nodeid.replace(' ', '_')}"
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
        line += f" # SKIP {reason.removeprefix('Skipped: ').splitlines()[0]}"
    with open(path, "a") as file:
        print(line, file=file)
