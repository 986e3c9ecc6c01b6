"""Runs jobs that share one GPU. They start together, as importing PyTorch takes longer than their
work, but use the GPU in turn: kernels that wait for each other must all fit on it at once."""

import faulthandler
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

TURN_S = 25
START_S = 120
POLL_S = 0.01

# ---- In a rank ----


def folder() -> Path:
    """A new folder, that only this job's ranks share."""
    return Path(os.environ["JOB_FOLDER"])


def say(text: str) -> None:
    """In one write, so that the ranks' lines do not mix."""
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def await_turn() -> None:
    """Call it before using CUDA. A rank that overstays prints where it is, and exits."""
    faulthandler.enable()
    (folder() / f"ready.{os.getpid()}").touch()
    while not (folder() / "go").exists():
        if not folder().exists():
            sys.exit("the jobs were given up")
        time.sleep(POLL_S)
    faulthandler.dump_traceback_later(int(os.environ["JOB_SECONDS"]) - 2, exit=True)


def barrier(name: str, rank: int, size: int) -> None:
    """A barrier that needs no communicator. Each name serves once."""
    (folder() / f"{name}.{rank}").touch()
    while len(list(folder().glob(f"{name}.*"))) < size:
        time.sleep(POLL_S)


def gyre_has_started() -> bool:
    """Only a call that has reached Gyre starts its progress thread."""
    return any(name.read_text() == "gyre\n" for name in Path("/proc/self/task").glob("*/comm"))


# ---- In the driver ----


@dataclass
class Job:
    name: str
    command: list[str]
    proof: str  # a pattern that the output must have `proofs` times
    proofs: int = 1
    waiters: int = 0  # the ranks that call await_turn; with none, it starts when its turn comes
    exits_well: bool = True
    limit_s: int = TURN_S
    variables: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.path = Path(self.folder.name)
        self.process: subprocess.Popen[bytes] | None = None
        self.output = ""
        self.verdict = "NOT RUN"

    def start(self) -> None:
        environment = os.environ | self.variables
        environment |= {"JOB_FOLDER": str(self.path), "JOB_SECONDS": str(self.limit_s)}
        with (self.path / "output").open("w") as output:
            self.process = subprocess.Popen(
                self.command, env=environment, stdout=output, stderr=subprocess.STDOUT
            )

    def is_ready(self) -> bool:
        has_ended = self.process is not None and self.process.poll() is not None
        return has_ended or len(list(self.path.glob("ready.*"))) == self.waiters

    def let_go(self) -> None:
        (self.path / "go").touch()
        if self.process is None:
            self.start()

    def take_turn(self) -> None:
        self.let_go()
        self.verdict = "TIMED OUT"
        try:
            status = self.process.wait(self.limit_s)
        except subprocess.TimeoutExpired:
            return
        proofs = len(re.findall(self.proof, (self.path / "output").read_text(errors="replace")))
        good = proofs == self.proofs and (status == 0) == self.exits_well
        self.verdict = "passed" if good else f"FAILED (status {status}, {proofs} proofs)"

    def end(self) -> None:
        """Each launcher passes SIGTERM on to its ranks."""
        if self.process is not None:
            self.process.terminate()
            self.output = (self.path / "output").read_text(errors="replace")
        say(f"---- {self.name}: {self.verdict}\n{self.output}")
        self.folder.cleanup()


def run(jobs: list[Job], quietly: bool = False, together: bool = False) -> bool:
    """Of those that are ready, the first in the list goes first. `quietly`, none goes while another
    is still starting. `together`, all go at once, which suits jobs that mostly sleep, without MPS.
    Prints all output, also when it is interrupted."""
    start = time.monotonic()
    left = list(jobs)
    times = {}
    try:
        for job in jobs:
            if job.waiters:
                job.start()
            if together:
                job.let_go()
        while left:
            ready = [job for job in left if job.is_ready()]
            if not ready or (quietly and len(ready) < len(left)):
                if time.monotonic() - start > START_S:
                    break
                time.sleep(POLL_S)
                continue
            job, began = ready[0], time.monotonic() - start
            job.take_turn()
            times[job.name] = f", from {began:.1f} to {time.monotonic() - start:.1f} s"
            left.remove(job)
            job.end()
    finally:
        for job in left:
            job.end()
        for job in jobs:
            say(f"{job.name:<12} {job.verdict}{times.get(job.name, '')}")
    return all(job.verdict == "passed" for job in jobs)
