"""A private MPS daemon, under which the kernels of ranks that share a GPU run side by side."""

import os
import shutil
import subprocess
import tempfile

from ..jobs import say

CONTROL = "nvidia-cuda-mps-control"


class Mps:
    def __init__(self) -> None:
        self._folder = ""

    def start(self) -> None:
        """Jobs find it through this process's environment. It does nothing if it runs already."""
        if self._folder or not shutil.which(CONTROL):
            return
        self._folder = tempfile.mkdtemp(prefix="gyre-mps-")
        os.environ["CUDA_MPS_PIPE_DIRECTORY"] = os.environ["CUDA_MPS_LOG_DIRECTORY"] = self._folder
        subprocess.run(
            [CONTROL, "-d"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            timeout=30,
            check=True,
        )

    def stop(self) -> None:
        """A job that ends while its kernel waits spoils the daemon, so each failure needs this."""
        if not self._folder:
            return
        try:
            subprocess.run([CONTROL], input=b"quit -t 2\n", timeout=15, check=True)
            shutil.rmtree(self._folder, ignore_errors=True)
        except subprocess.SubprocessError:
            say(f"the MPS daemon of {self._folder} did not quit")
        self._folder = ""
