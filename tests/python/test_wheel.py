"""The wheel that TEST_WHEEL names, in an environment with nothing else, away from the checkout."""

import os
import re
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

WHEEL = os.environ.get("TEST_WHEEL")
pytestmark = pytest.mark.skipif(not WHEEL, reason="TEST_WHEEL names no wheel")
C_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread)\.so|ld-linux")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """On the system's Python where that will do, as it is seldom the one that built the wheel."""
    folder = tmp_path_factory.mktemp("home")
    probe = "/usr/bin/python3 -c 'import sys; exit(sys.version_info < (3, 10))'"
    python = sys.executable if subprocess.call(probe, shell=True) else "/usr/bin/python3"
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", WHEEL], check=True)
    return folder


def run(home, *command):
    variables = {"PATH": f"{home}/bin:/usr/bin:/bin", "GYRE_RDMA": "off"}
    done = subprocess.run(
        command, cwd=home, env=variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_one_wheel_serves_every_python_from_3_10():
    wheel = zipfile.ZipFile(WHEEL)
    assert "-abi3-" in Path(WHEEL).name
    assert Path(WHEEL).name.split("-")[2] == "cp310"
    assert {"gyre/py.typed", "gyre/_core.pyi"} <= set(wheel.namelist())
    assert not [name for name in wheel.namelist() if name.endswith((".pyc", ".a"))]


def test_it_has_the_library_once_and_needs_only_the_c_library(home):
    (package,) = home.glob("lib/*/site-packages/gyre")
    files = [each for each in package.rglob("*") if each.is_file()]
    needs = {
        str(each.relative_to(package)): [
            name
            for name in re.findall(r"NEEDED.*\[(.*)\]", run(home, "readelf", "-d", each))
            if not C_LIBRARY.match(name)
        ]
        for each in files
        if each.read_bytes().startswith(b"\x7fELF")
    }
    users = ["_core.abi3.so", "bin/gyre", "lib/gyre/libnccl.so.2"]
    assert needs == {"lib/libgyre.so.0": []} | {each: ["libgyre.so.0"] for each in users}


def test_it_has_the_licence_of_each_library_inside():
    wheel = zipfile.ZipFile(WHEEL)
    code = wheel.read("gyre/lib/libgyre.so.0") + wheel.read("gyre/bin/gyre")
    symbols = {
        "liburing": b"io_uring_queue_init",
        "libsodium": b"sodium_init",
        "protobuf-c": b"protobuf_c_message_unpack",
        "zlib": b"inflateInit",
        "jansson": b"json_delete",
    }
    inside = {name for name, symbol in symbols.items() if symbol in code}
    names = [name for name in wheel.namelist() if name.startswith("gyre/licenses/")]
    notices = {Path(name).stem: wheel.read(name) for name in names if name.endswith(".txt")}
    assert {"liburing", "libsodium"} <= inside == set(notices)
    assert all(b"Copyright" in text for text in notices.values())


def test_the_command_runs_ranks_that_use_the_package_and_the_nccl_library(home):
    program = textwrap.dedent("""
        import array, ctypes, os, gyre
        version = ctypes.c_int()
        assert ctypes.CDLL(None).ncclGetVersion(ctypes.byref(version)) == 0
        with gyre.Communicator() as comm:
            total = comm.allreduce(array.array("i", [comm.rank + 1]))[0]
        (library,) = {line.split()[-1] for line in open("/proc/self/maps") if "libgyre" in line}
        os.write(1, f"{total} {library}\\n".encode())
    """)
    (library,) = home.resolve().glob("lib/*/site-packages/gyre/lib/libgyre.so.0")
    output = run(home, "gyre", "run", "--nccl", "-n", "2", "python", "-c", program)
    assert output.count(f"3 {library}\n") == 2


def test_ranks_inherit_no_signal_that_python_ignores(home):
    status = run(home, "gyre", "run", "-n", "1", "cat", "/proc/self/status")
    ignored = int(re.search(r"SigIgn:\s*(\w+)", status)[1], 16)
    assert not ignored >> (13 - 1) & 1  # SIGPIPE
