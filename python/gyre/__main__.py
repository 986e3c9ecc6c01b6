"""The `gyre` command of the wheel, which is a program beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):  # the ranks would inherit that
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "gyre", ["gyre", *sys.argv[1:]])


if __name__ == "__main__":
    main()
