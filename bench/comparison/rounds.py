"""Runs contenders in turn, and gathers their rows."""

import time

from .contenders import Contender
from .jobs import Job, run_job, say
from .results import Row, contender_of
from .settings import Settings


def run_once(contender: Contender, settings: Settings, labels: Row) -> list[Row]:
    def label(row: Row) -> Row:
        return row | labels | {"contender": contender_of(row, contender.name)}

    job = Job(contender.command, contender.environment, settings.timeout)
    rows, failure = run_job(job, label, settings.raw)
    if failure:
        contender.failed = True
        say(f"{contender.name} {failure}, and skips the other rounds")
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
