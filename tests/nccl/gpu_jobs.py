#!/usr/bin/env python3
"""Usage: gpu_jobs.py check|faults BUILD_DIR
       gpu_jobs.py bench BUILD_DIR [NVIDIAS_LIBNCCL]

The steps `nccl`, `nccl-faults` and `nccl-bench` of scripts/gpu-check. `check` runs PyTorch, CuPy,
ctypes and the C tests on Gyre's libnccl.so.2, under MPS. `faults` runs those that stop or kill a
rank or end a kernel with an error, without MPS, where that could hang the others. `bench` prints
PyTorch's all-reduce times on Gyre and on NVIDIA's NCCL, which must accept several ranks on a GPU.
"""

import re
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import turns
from turns import Job

HERE = Path(__file__).resolve().parent
LOOPBACK = "127.0.0.1"
# So that a fault gives an error that names the call and the rank, before the job's time is up.
LIMITS = {"GYRE_DEADLINE": "8s", "GYRE_CREATE_TIMEOUT": "10s"}
# All of nccl-tests but "deaths".
SUITES = ["operations", "benchmarks", "streams", "suspension", "growth"]
SUITES += ["life", "leftovers", "queries", "variables"]


def free_ports() -> Iterator[int]:
    """Below those that the kernel hands out."""
    for port in range(29500, 30000):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        yield port


PORTS = free_ports()


def torchrun(ranks: int, script: str, *arguments: str) -> list[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    rendezvous = [f"--master-addr={LOOPBACK}", f"--master-port={next(PORTS)}"]
    return [*launcher, *rendezvous, str(HERE / script), *arguments]


def on_gyre(build: Path, *command: str) -> list[str]:
    return [str(build / "src/cli/gyre"), "run", "--nccl", *command]


def in_c(build: Path, suite: str) -> Job:
    flags = "--jobs=1", "--verbose", f"--filter={suite}/*"
    command = on_gyre(build, str(build / "tests/nccl/nccl-tests"), *flags)
    # Criterion succeeds even if it skips them all for lack of a GPU.
    return Job(suite, command, r"Passing: [1-9]", limit_s=45)


def check(build: Path) -> bool:
    def python(ranks: int, script: str) -> list[str]:
        return on_gyre(build, "-n", str(ranks), sys.executable, str(HERE / script))

    done = r"rank \d of \d ran on Gyre"
    jobs = [
        Job(
            f"torch-{ranks}",
            on_gyre(build, "--", *torchrun(ranks, "torch_job.py", start)),
            done,
            proofs=ranks,
            waiters=ranks,
            limit_s=35,
            variables=LIMITS,
        )
        for ranks, start in ((2, "lazy"), (4, "eager"))
    ]
    jobs += [
        Job("cupy", python(2, "cupy_job.py"), done, proofs=2, waiters=2, variables=LIMITS),
        Job("ctypes", python(3, "ctypes_job.py"), done, proofs=3, variables=LIMITS),
        *(in_c(build, suite) for suite in SUITES),
    ]
    return turns.run(jobs)


def faults(build: Path) -> bool:
    def job(fault: str, ranks: int, deaths: int, **variables: str) -> Job:
        script = sys.executable, str(HERE / "torch_faults.py"), fault
        command = on_gyre(build, "--keep-going", "-n", str(ranks), *script)
        return Job(
            f"torch-{fault}",
            command,
            r"rank \d is right",
            proofs=ranks - deaths,
            waiters=ranks,
            exits_well=not deaths,
            limit_s=60,
            variables=variables,
        )

    jobs = [
        job("eager", 3, 1, TORCH_NCCL_ASYNC_ERROR_HANDLING="0"),  # or the watchdog might end it
        job("pause", 2, 0),
        job("replay", 2, 1),
        in_c(build, "deaths"),
    ]
    return turns.run(jobs, together=True)


def read_times(job: Job) -> dict[tuple[str, int], float]:
    lines = re.findall(r"time (\w+) (\d+) ([\d.]+)", job.output)
    return {(mode, int(size)): float(time) for mode, size, time in lines}


def print_times(gyre: Job, nccl: Job) -> None:
    ours, theirs = read_times(gyre), read_times(nccl)
    for mode, size in sorted(ours | theirs):
        a, b = (times.get((mode, size), float("nan")) for times in (ours, theirs))
        turns.say(f"| {gyre.waiters} | {mode} | {size} | {a:.1f} | {b:.1f} | {a / b:.2f} |")


def bench(build: Path, nvidias: str) -> bool:
    def job(library: str, ranks: int, variables: dict[str, str]) -> Job:
        command = torchrun(ranks, "torch_bench.py", library)
        command = on_gyre(build, "--", *command) if library == "gyre" else command
        return Job(f"{library}-{ranks}", command, "all timed", waiters=ranks, variables=variables)

    pairs = []
    for ranks in 2, 4:
        # NCCL's best setting for ranks that share a GPU, as in bench/compare.
        sharing = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_CTAS": str(64 // ranks)}
        sharing |= {"LD_PRELOAD": nvidias}
        pairs.append((job("gyre", ranks, {}), job("nccl", ranks, sharing)))
    try:
        return turns.run([job for pair in pairs for job in pair], quietly=True)
    finally:
        turns.say("\nPyTorch's bf16 all-reduce, in µs a call. The ranks share one GPU under MPS.\n")
        turns.say("| Ranks | Mode | Bytes | Gyre | NCCL | Gyre / NCCL |\n|---|---|---|---|---|---|")
        for pair in pairs:
            print_times(*pair)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    match sys.argv[1:]:
        case ["check", build]:
            sys.exit(not check(Path(build)))
        case ["faults", build]:
            sys.exit(not faults(Path(build)))
        case ["bench", build, *nvidias] if len(nvidias) <= 1:
            sys.exit(not bench(Path(build), "".join(nvidias)))
    sys.exit(__doc__)


if __name__ == "__main__":
    main()
