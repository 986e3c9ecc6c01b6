"""Runs contenders in turn, and gathers their rows."""

import json
import os
import signal
import subprocess
import sys
import time

from .contenders import Contender
from .results import Row, contender_of
from .settings import Settings


def say(text: str) -> None:
    print(f"compare: {text}", file=sys.stderr, flush=True)


def stop(process: "subprocess.Popen[str]") -> str:
    """Ends a launcher and its ranks, and returns what they had printed."""
    process.terminate()
    try:
        return process.communicate(timeout=5)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return ""


def execute(contender: Contender, settings: Settings) -> tuple[str, str | None]:
    """Returns the output, and what went wrong if anything did. The caller's variables win."""
    with subprocess.Popen(
        contender.command,
        env=contender.environment | dict(os.environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=settings.timeout)[0]
        except subprocess.TimeoutExpired:
            return stop(process), f"did not finish in {settings.timeout:g} s"
        except KeyboardInterrupt:
            stop(process)
            raise
    return output, f"exited with status {process.returncode}" if process.returncode else None


def run_once(contender: Contender, settings: Settings, labels: Row) -> list[Row]:
    output, failure = execute(contender, settings)
    lines = [line for line in output.splitlines() if line.startswith("{") and line.endswith("}")]
    rows = [json.loads(line) | labels for line in lines]
    rows = [row | {"contender": contender_of(row, contender.name)} for row in rows]
    if settings.raw:
        with settings.raw.open("a") as raw:
            raw.writelines(f"{json.dumps(row)}\n" for row in rows)
    if failure or not rows:
        contender.failed = True
        say(f"{contender.name} {failure or 'printed no results'}, and skips the other rounds")
    return rows


def run_rounds(contenders: list[Contender], settings: Settings, labels: Row) -> list[Row]:
    """A round is named by its start, so that rows appended by several runs still pair up."""
    rows = []
    for number in range(settings.rounds):
        first = number % len(contenders)
        labels = labels | {"round": round(time.time(), 3)}
        for contender in contenders[first:] + contenders[:first]:
            if not contender.failed:
                rows += run_once(contender, settings, labels)
    return rows
