"""Usage: engine_job.py REPORT JOB

One start of vLLM's engine, for engine_check.py, which gives the JOB in JSON. It answers the
prompts, and again after a sleep. Then worker 1 gets a signal in the middle of a last answer.
"""

import json
import os
import sys
from pathlib import Path

PROMPTS = ["The capital of France is", "Once upon a time", "Count with me: " + "1, 2, 3, " * 30]
TOKENS = 24
GOOD_STEPS = 5
VICTIM = 1


class Probe:
    """Methods that vLLM adds to each worker."""

    def probe(self):
        from vllm.distributed import get_pp_group, get_tp_group

        found = {"pid": os.getpid(), "has_gyre": "gyre" in sys.modules, "groups": {}}
        for name, group in ("tensor", get_tp_group()), ("pipeline", get_pp_group()):
            if comm := getattr(group.device_communicator, "comm", None):
                on_gpu = comm.gpu is not None
                found["groups"][name] = {
                    "operations": comm.counters(gpu=on_gpu).operations,
                    "suspended": on_gpu and comm.gpu_memory().suspended,
                }
        return found

    def signal_in_a_step(self, number):
        execute, steps = self.model_runner.execute_model, iter(range(GOOD_STEPS))

        def execute_or_signal(step, *args, **kwargs):
            if step.total_num_scheduled_tokens and next(steps, None) is None:
                os.kill(os.getpid(), number)
            return execute(step, *args, **kwargs)

        if self.rank == VICTIM:
            self.model_runner.execute_model = execute_or_signal


def main():
    from vllm import LLM, EngineArgs, SamplingParams

    path, job = Path(sys.argv[1]), json.loads(sys.argv[2])
    if job["workers_on_one_gpu"]:  # vLLM refuses device_ids that repeat
        EngineArgs._resolve_device_ids = lambda _: [0] * job["workers_on_one_gpu"]
    llm = LLM(**job["arguments"], worker_extension_cls="engine_job.Probe")
    greedy = {"temperature": 0, "max_tokens": TOKENS, "ignore_eos": True}

    def answer():
        results = llm.generate(PROMPTS, SamplingParams(**greedy), use_tqdm=False)
        return [[result.outputs[0].text, list(result.outputs[0].token_ids)] for result in results]

    def note(**facts):
        report.update(facts)
        path.write_text(json.dumps(report))

    report = {}
    note(answers=answer(), workers=llm.collective_rpc("probe"))
    if job["arguments"].get("enable_sleep_mode"):
        llm.sleep()
        note(asleep=llm.collective_rpc("probe"))
        llm.wake_up(["weights"])
        llm.wake_up(["kv_cache"])
        note(answers_after_sleep=answer())
    if job["signal"]:
        llm.collective_rpc("signal_in_a_step", args=(job["signal"],))
        llm.llm_engine.add_request("last", PROMPTS[0], SamplingParams(**greedy))
        try:
            while llm.llm_engine.has_unfinished_requests():
                for result in llm.llm_engine.step():
                    note(last_tokens=list(result.outputs[0].token_ids))
        except Exception as error:
            note(error=repr(error))


if __name__ == "__main__":
    main()
