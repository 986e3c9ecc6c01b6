"""Runs vLLM's real engine with and without the plug-in, and compares the answers.

Run it with a Python that has Gyre's wheel and any build of vLLM that works on this machine, for
the CPU or for CUDA. With no CASE it runs all. Each starts the engine, which takes a minute or so.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import engine_job

# The ranks of tensor and pipeline parallelism, and the signal that worker 1 gets at the end.
CASES = {
    "tensor": (2, 1, 0),
    "tensor-kill": (2, 1, signal.SIGKILL),
    "pipeline-stop": (1, 2, signal.SIGSTOP),
    "both-kill": (2, 2, signal.SIGKILL),
}
VARIABLES = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
ending = threading.Event()


def run_engine(options, name, tensor, pipeline, number, *, use_gyre):
    arguments = {
        "model": options.model,
        "tensor_parallel_size": tensor,
        "pipeline_parallel_size": pipeline,
        "distributed_executor_backend": "mp",
        "dtype": "float32",  # so that the order of a sum changes no token
        "max_model_len": 512,
        "max_num_batched_tokens": 512,
        "max_num_seqs": 4,
        "kv_cache_memory_bytes": 200 << 20,
        "gpu_memory_utilization": 0.1,
        **options.arguments,
    }
    sharing = tensor * pipeline if options.one_gpu else 0
    job = {"arguments": arguments, "signal": number, "workers_on_one_gpu": sharing}
    report, log = options.logs / f"{name}.json", options.logs / f"{name}.log"
    report.write_text("{}")
    variables = os.environ | VARIABLES | {"VLLM_USE_GYRE": str(int(use_gyre))}
    command = [sys.executable, engine_job.__file__, report, json.dumps(job)]
    with log.open("w") as output:
        engine = subprocess.Popen(
            command, env=variables, stdout=output, stderr=output, start_new_session=True
        )
    end = time.monotonic() + options.limit
    while (status := engine.poll()) is None and time.monotonic() < end:
        if ending.wait(0.1):
            break
    with contextlib.suppress(ProcessLookupError):  # a stopped worker outlives its engine
        os.killpg(engine.pid, signal.SIGKILL)
    engine.wait()
    return json.loads(report.read_text()) | {"log": log.read_text(), "status": status}


def verdicts(run, plain, tensor, pipeline, number):
    """Each claim about a run with the plug-in, and whether it holds."""
    yield "the log says that Gyre is active", "is active as vLLM's device" in run["log"]
    yield "the engine answers", "answers" in run and "answers" in plain
    yield "the text and the tokens are the same", run["answers"] == plain["answers"]
    for name, size in ("tensor", tensor), ("pipeline", pipeline):
        if size > 1:
            counts = [worker["groups"][name]["operations"] for worker in run["workers"]]
            enough = min(counts) >= engine_job.TOKENS
            yield f"Gyre ran the {name} group's operations: {counts}", enough
    if "asleep" in run:
        groups = [group for worker in run["asleep"] for group in worker["groups"].values()]
        yield "a sleep frees Gyre's scratch", all(group["suspended"] for group in groups)
        yield "the answers are the same after it", run.get("answers_after_sleep") == run["answers"]
    if not number:
        yield "it ends with no error", run["status"] == 0 and " is lost" not in run["log"]
        return
    yield "the last request fails", "error" in run and run["status"] is not None
    yield "that is not by vLLM's own time-out", not re.search("RPC call .* timed out", run["log"])
    pid = run["workers"][engine_job.VICTIM]["pid"]
    named = re.search(rf"vLLM's worker {engine_job.VICTIM} is lost: .*pid {pid}\b.*", run["log"])
    yield f"an error names the worker: {named and named[0]}", bool(named)
    sent, right = run.get("last_tokens", []), plain["answers"][0][1][: engine_job.GOOD_STEPS]
    yield f"the {len(sent)} tokens sent are from before that", sent and sent == right[: len(sent)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--model", default="distilbert/distilgpt2", help="2 must divide its heads")
    parser.add_argument("--arguments", type=json.loads, default={}, help="more for LLM(), in JSON")
    parser.add_argument(
        "--one-gpu", action="store_true", help="all workers share GPU 0; plain vLLM has one worker"
    )
    parser.add_argument("--jobs", type=int, default=1, help="engines at a time")
    parser.add_argument("--limit", type=float, default=900, help="seconds for each")
    parser.add_argument("--logs", type=Path, help="a folder; by default a new one")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    options.logs = options.logs or Path(tempfile.mkdtemp(prefix="gyre-vllm-"))
    options.logs.mkdir(parents=True, exist_ok=True)
    print(f"The logs are in {options.logs}", flush=True)

    failures = 0
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: ending.set())
    with ThreadPoolExecutor(options.jobs) as pool:
        ranks = 1 if options.one_gpu else 2
        plain = pool.submit(run_engine, options, "plain", ranks, 1, 0, use_gyre=False)
        runs = {
            name: pool.submit(run_engine, options, name, *CASES[name], use_gyre=True)
            for name in options.cases or CASES
        }
        workers = plain.result().get("workers")
        claims = [("plain", "Gyre is not loaded", workers and not workers[0]["has_gyre"])]
        for name, run in runs.items():
            for claim, holds in verdicts(run.result(), plain.result(), *CASES[name]):
                claims.append((name, claim, holds))
                if claim == "the engine answers" and not holds:
                    break
    for name, claim, holds in claims:
        print(f"{'ok    ' if holds else 'FAILED'} {name}: {claim}")
        failures += not holds
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
