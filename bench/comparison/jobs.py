"""Runs one job of a benchmark, and takes its rows as they come."""

import json
import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .results import Row


@dataclass(frozen=True)
class Job:
    command: list[str]
    environment: dict[str, str]  # the caller's variables win
    timeout: float = math.inf  # seconds for all of it
    start_timeout: float = math.inf  # for its first row
    row_timeout: float = math.inf  # for each later row, and for its exit


def say(text: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {text}", file=sys.stderr, flush=True)


def run_main(main: Callable[[], int]) -> None:
    """Ranks run in sessions of their own, so being stopped has to stop them too."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def stop(process: "subprocess.Popen[bytes]") -> None:
    """Ends a launcher and its ranks."""
    process.terminate()
    try:
        process.wait(timeout=5)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)


def parse_row(line: bytes) -> Row | None:
    with suppress(ValueError):
        if isinstance(row := json.loads(line), dict):
            return row
    return None


def read_rows(job: Job, descriptor: int) -> Iterator[Row]:
    """Other lines, such as NCCL's warnings, go to the standard error. Raises TimeoutError."""
    began = heard = time.monotonic()
    patience, rest = job.start_timeout, b""
    while True:
        now = time.monotonic()
        if now >= began + job.timeout:
            raise TimeoutError(f"did not finish in {job.timeout:g} s")
        if now >= heard + patience:
            raise TimeoutError(f"gave no row for {patience:g} s")
        if not select.select([descriptor], [], [], 0.2)[0]:
            continue
        if not (more := os.read(descriptor, 1 << 16)):
            return
        *lines, rest = (rest + more).split(b"\n")
        for line in lines:
            if row := parse_row(line):
                heard, patience = time.monotonic(), job.row_timeout
                yield row
            elif line.strip():
                print(line.decode(errors="replace"), file=sys.stderr, flush=True)


def run_job(job: Job, label: Callable[[Row], Row], raw: Path | None) -> tuple[list[Row], str]:
    """Returns the labelled rows, and what went wrong or else nothing."""
    rows = []
    with subprocess.Popen(
        job.command,
        env=job.environment | dict(os.environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdout
        try:
            for row in read_rows(job, process.stdout.fileno()):
                rows.append(label(row))
                if raw:
                    with raw.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
            process.wait(timeout=min(job.timeout, job.row_timeout))
        except (TimeoutError, subprocess.TimeoutExpired) as error:
            return rows, str(error) if isinstance(error, TimeoutError) else "did not exit"
        finally:
            if process.poll() is None:
                stop(process)
    if process.returncode:
        return rows, f"exited with status {process.returncode}"
    return rows, "" if rows else "printed no results"
