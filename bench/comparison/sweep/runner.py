"""Runs a contender's cells in one job, and after a failure the remaining ones in another."""

import time
from dataclasses import dataclass, field

from ..jobs import Job, run_job, say
from ..results import Row
from ..settings import Setup
from .cells import TRANSPORTS, Cell
from .contenders import Contender
from .mps import Mps

START_FACTOR = 5  # a job's first row may take so many times as long as another


@dataclass
class Runner:
    setup: Setup
    time: str
    timeout: float
    mps: Mps = field(default_factory=Mps)
    rows: list[Row] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def run_job(self, contender: Contender, cells: list[Cell], labels: Row) -> tuple[int, str]:
        """Returns how many cells it finished, and what went wrong or else nothing."""

        pending = iter(cells)

        def label(row: Row) -> Row:
            cell = next(pending)
            own: Row = {"contender": contender.name, "suite": cell.suite}
            if contender.mpirun:
                own |= {"is_mpi": True, "dtype": cell.dtype}
            if contender.word(cell) != cell.word():
                own |= {"op": cell.op, "bytes": cell.size, "timed": row["op"]}
            self.rows.append(row | labels | own)
            return self.rows[-1]

        first = cells[0]
        memory, mode = ("host", first.mode) if first.suite in TRANSPORTS else ("gpu", "graph")
        dtype = "i16" if contender.mpirun and first.dtype == "bf16" else first.dtype  # MPI has none
        if memory == "gpu" and self.setup.sharing(first.ranks) > 1:
            self.mps.start()
        command = [*(contender.mpirun or self.setup.launcher(first.ranks)), *contender.program]
        command += ["--json", "--memory", memory, "--mode", mode, "--dtype", dtype]
        command += ["--time", self.time]
        command += ["--cells", ",".join(map(contender.word, cells))]
        limits = {"start_timeout": START_FACTOR * self.timeout, "row_timeout": self.timeout}
        rows, failure = run_job(
            Job(command, contender.environment, **limits), label, self.setup.raw
        )
        return len(rows), failure or ("left out cells" if len(rows) < len(cells) else "")

    def run(self, contender: Contender, cells: list[Cell], labels: Row) -> None:
        """A failure costs the rest of its operation. Two jobs in a row without a row cost all."""
        fruitless = 0
        while cells and fruitless < 2:
            who = f"{contender.name} in {cells[0].suite} with {cells[0].ranks} ranks"
            began = time.monotonic()
            done, failure = self.run_job(contender, cells, labels)
            say(f"{who}: {done} of {len(cells)} cells in {time.monotonic() - began:.1f} s")
            if not failure:
                return
            cells = cells[done:]
            self.failures.append(f"{who} {failure} at {cells[0].word() if cells else 'its end'}")
            say(self.failures[-1])
            self.mps.stop()
            cells = [cell for cell in cells if cell.op != cells[0].op]
            fruitless = 0 if done else fruitless + 1
