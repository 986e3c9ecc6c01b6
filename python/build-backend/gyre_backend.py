"""The build backend: meson-python, which would tag an abi3 wheel for the Python that builds it.

It makes no editable install, in which the command and the libraries would not find each other.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import mesonpy

build_sdist = mesonpy.build_sdist
get_requires_for_build_sdist = mesonpy.get_requires_for_build_sdist
get_requires_for_build_wheel = mesonpy.get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    name = mesonpy.build_wheel(wheel_directory, config_settings, metadata_directory)
    retag = [sys.executable, "-m", "wheel", "tags", "--remove", "--python-tag=cp310"]
    return subprocess.check_output([*retag, Path(wheel_directory, name)], text=True).strip()
