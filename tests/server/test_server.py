"""Tests examples/server and examples/first_allreduce.c, which ./check builds and puts on PATH."""

import json
import os
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import tiny
from job import LOOPBACK, TIMEOUT, Job, receive, wait_for

PROMPT = [0, 100, 33, 34]
LONG_PROMPT = [(i * 37) % tiny.VOCABULARY for i in range(70)]  # of three chunks


@pytest.fixture
def job(tmp_path):
    with Job("gpt2_server", tiny.save(tmp_path / "model"), tmp_path / "log") as job:
        yield job


def expect_answer(connection, prompt, count):
    status, body = receive(connection)
    assert status == 200
    assert len(body["tokens"]) == count
    assert tiny.is_greedy(prompt, body["tokens"])
    return body["tokens"]


def expect_service(job):
    expect_answer(job.ask(PROMPT, 4), PROMPT, 4)


def freeze_in_mid_request(job, rank, count):
    """Returns a request that has some of its tokens, and cannot get them all without `rank`."""

    def attempt():
        connection = job.ask(PROMPT, count)

        wait_for(
            lambda: job.status()["generated"] > 0 or select.select([connection.sock], [], [], 0)[0]
        )
        job.freeze(rank)
        if 0 < job.status()["generated"] < count - 2:
            return connection
        job.thaw(rank)  # it was too quick for us
        expect_answer(connection, PROMPT, count)
        return None

    return wait_for(attempt)


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def test_the_first_allreduce_prints_its_sums():
    result = run("gyre", "run", "-n", "4", "first_allreduce")
    assert result.returncode == 0
    expected = [f"rank {rank} of 4 has the sums 4 and 6" for rank in range(4)]
    assert sorted(result.stdout.splitlines()) == expected


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_any_number_of_ranks_gives_the_references_tokens(job, size):
    job.start(size)
    requests = [(PROMPT, 20), (LONG_PROMPT, 10), ([7] * (tiny.POSITIONS - 1), 1), ([5], 1)]
    connections = [job.ask(*request) for request in requests]
    answers = [expect_answer(c, *request) for c, request in zip(connections, requests, strict=True)]
    assert len(set(answers[0])) > 5, "so dull a model would hide mistakes"
    job.stop()


def test_under_the_launcher_it_listens_on_loopback_and_stops_cleanly(job):
    job.model = tiny.save(
        job.model, tiny.pack({f"transformer.{k}": v for k, v in tiny.WEIGHTS.items()})
    )
    job.ranks[0] = job.spawn(launcher=["gyre", "run", "-n", "2", "--grace", f"{TIMEOUT}s", "--"])
    job.wait_until_listening()
    assert job.host == LOOPBACK
    expect_service(job)
    job.stop()


def test_a_request_outlives_a_worker_and_a_replacement_rejoins(job):
    job.start(3)
    for victim in (1, 2):
        connection = freeze_in_mid_request(job, victim, 60)
        job.kill(victim)
        expect_answer(connection, PROMPT, 60)
        assert job.status()["ranks"] == 2
        job.start_rank(victim)
        job.wait_for_status("ranks", 3)
        expect_service(job)
    job.stop()


def test_the_launcher_replaces_a_worker(job):
    job.ranks[0] = job.spawn(launcher=["gyre", "run", "-n", "3", "--restart", "--"])
    job.wait_until_listening()
    expect_service(job)
    launcher = job.ranks[0].pid
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    environments = {int(pid): Path(f"/proc/{pid}/environ").read_bytes() for pid in children}
    (worker,) = (pid for pid, text in environments.items() if b"GYRE_RANK=2\0" in text)
    os.kill(worker, signal.SIGKILL)
    wait_for(lambda: job.log.read_text().count(" of 3\n") == 6)
    assert job.status()["ranks"] == 3
    expect_service(job)
    job.stop()


def test_a_replacement_can_arrive_in_mid_request(job):
    job.start(3)
    job.kill(2)
    job.wait_for_status("ranks", 2)
    connection = job.ask(PROMPT, 40)
    job.start_rank(2)
    deadline = time.monotonic() + TIMEOUT
    while job.status()["ranks"] < 3:  # the next request always waits, so the server is never idle
        assert time.monotonic() < deadline
        earlier, connection = connection, job.ask(PROMPT, 40)
        expect_answer(earlier, PROMPT, 40)
    expect_answer(connection, PROMPT, 40)
    job.stop()


def test_an_idle_rank_0_outlives_all_its_workers_and_takes_in_new_ones(job):
    job.start(4)
    job.kill(2)
    job.wait_for_status("ranks", 3)
    job.kill(1)
    job.kill(3)
    job.wait_for_status("ranks", 1)
    expect_service(job)
    for rank in (1, 2, 3):
        job.start_rank(rank)
    job.wait_for_status("ranks", 4)
    expect_service(job)
    job.stop()


def test_replacements_that_fail_leave_the_door_open(job, tmp_path):
    job.start(3)
    job.kill(1)
    job.kill(2)
    job.wait_for_status("ranks", 1)
    other = tiny.save(tmp_path / "other", tiny.pack(tiny.draw(2)))
    assert job.start_rank(2, GYRE_CREATE_TIMEOUT="300ms").wait(TIMEOUT) == 1  # it came alone
    expect_service(job)
    job.start_rank(1, model=other)
    job.start_rank(2)
    assert [job.ranks[rank].wait(TIMEOUT) for rank in (1, 2)] == [1, 1]
    assert "has the fingerprint" in job.log.read_text()
    expect_service(job)
    job.start_rank(1)
    job.start_rank(2)
    job.wait_for_status("ranks", 3)
    job.stop()


def test_workers_exit_without_rank_0(job):
    job.start(3)
    job.kill(0)
    assert job.exit_statuses() == {1}
    assert "cannot go on" in job.log.read_text()


def test_a_full_or_stopping_server_refuses_more_but_answers_what_it_took(job):
    job.start(3)
    job.kill(2)  # so that it stops with a growth pending
    job.wait_for_status("ranks", 2)
    job.freeze(1)
    connections = [job.ask([token], 1) for token in range(64)]
    job.wait_for_status("requests", 64)
    assert receive(job.ask(PROMPT, 1)) == (503, {"error": "the server is busy"})
    job.ranks[0].terminate()
    job.wait_for_status("stopping", True)
    assert receive(job.ask(PROMPT, 1)) == (503, {"error": "the server is stopping"})
    connections.pop().close()  # a client that does not wait
    job.thaw(1)
    for token, connection in enumerate(connections):
        expect_answer(connection, [token], 1)
    assert job.exit_statuses() == {0}


def test_bad_requests_are_refused_and_service_goes_on(job):
    job.start(2)
    malformed = [b"", b"{", b"\xff", b"[]", b"[" * 9999, b'{"tokens": [1]}', b'{"count": 1}']
    malformed += [b'{"tokens": [1], "count": 1, "more": 1}', b'{"tokens": [1], "count": 1.5}']
    refusals = [(body, "send JSON like") for body in malformed]
    for tokens in ([], [-1], [1, tiny.VOCABULARY], [2**32], [1.0], ["1"], [None], 1):
        refusals.append((json.dumps({"tokens": tokens, "count": 1}), "from 0 to 100"))
    for length, count in ((1, 0), (1, -1), (1, 128), (1, 2**63 - 1), (128, 1), (999, 1)):
        refusals.append((json.dumps({"tokens": [1] * length, "count": count}), "at most 128"))
    for body, complaint in refusals:
        status, answer = receive(job.send("POST", "/generate", body))
        assert status == 400 and complaint in answer["error"], body
    assert receive(job.send("GET", "/generate"))[0] == 405
    assert receive(job.send("GET", "/"))[0] == 404
    assert receive(job.send("POST", "/generate", b" " * 100_000))[0] == 413
    with socket.create_connection((LOOPBACK, job.port), TIMEOUT) as client:
        client.sendall(b"hello\r\n\r\n")
        assert b" 400 " in client.makefile("rb").readline()
    expect_service(job)
    job.stop()


GOOD = tiny.pack(tiny.WEIGHTS)
WTE_BYTES = tiny.WEIGHTS["wte.weight"].nbytes
DAMAGE = [
    ("not a safetensors file", b"", {}),
    ("not a safetensors file", b"version https://git-lfs", {}),
    ("the header is cut short", GOOD[:100], {}),
    ("the header is not JSON", struct.pack("<Q", 2) + b"{]", {}),
    ("ln_f.bias is cut short", GOOD[:-1], {}),
    ("ln_f.bias has a value that is not finite", GOOD[:-4] + np.float32("nan").tobytes(), {}),
    ("wte.weight must be 101 by 32", tiny.pack(tiny.WEIGHTS, {"dtype": "F16"}), {}),
    ("wte.weight must be 101 by 32", tiny.pack(tiny.WEIGHTS, {"shape": [32, 101]}), {}),
    ("bad offsets", tiny.pack(tiny.WEIGHTS, {"data_offsets": [0, 4]}), {}),
    ("bad offsets", tiny.pack(tiny.WEIGHTS, {"data_offsets": [-4, WTE_BYTES - 4]}), {}),
    ("is cut short", tiny.pack(tiny.WEIGHTS, {"data_offsets": [2**62, 2**62 + WTE_BYTES]}), {}),
    ("h.2.attn.c_attn.weight is missing", GOOD, {"n_layer": 3}),
    ("h.0.mlp.c_fc.weight must be 32 by 64", GOOD, {"n_inner": 64}),
    ("n_head must be from 1", GOOD, {"n_head": 0}),
    ("a multiple of n_head", GOOD, {"n_head": 5}),
    ("layer_norm_epsilon must be", GOOD, {"layer_norm_epsilon": None}),
    ("must be gelu_new", GOOD, {"activation_function": "relu"}),
]


@pytest.mark.parametrize("complaint, tensors, config", DAMAGE, ids=[case[0] for case in DAMAGE])
def test_it_declines_to_start_on_a_damaged_model(tmp_path, complaint, tensors, config):
    result = run("gpt2_server", "--port", "0", tiny.save(tmp_path, tensors, config))
    assert result.returncode == 1
    assert complaint in result.stderr and str(tmp_path) in result.stderr


def test_it_declines_to_start_on_bad_arguments(tmp_path):
    for arguments, complaint in (
        ([], "usage"),
        (["--port", "65536", tmp_path], "usage"),
        (["--port", "", tmp_path], "usage"),
        ([tmp_path], "config.json: No such file"),
    ):
        result = run("gpt2_server", *arguments)
        assert result.returncode == 1 and complaint in result.stderr
