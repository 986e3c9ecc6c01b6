"""examples/serve_llm.py, with the real model, against transformers."""

import contextlib
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

pytestmark = pytest.mark.vllm

EXAMPLE = Path(__file__).parents[3] / "examples/serve_llm.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 24
QUESTIONS = "Why is the sky blue?", "Répète : « naïve 日本語 »"
LIMIT = 600


def answers_of_transformers():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    torch.set_num_threads(1)
    for question in QUESTIONS:
        chat = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=TOKENS)
        text = tokenizer.decode(tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
        yield text.rstrip("\ufffd")  # the limit may fall within a character


class Server:
    def __init__(self, size, port):
        command = [sys.executable, "-m", "gyre", "run", "-n", str(size), "--keep-going"]
        self.process = subprocess.Popen(
            [*command, sys.executable, EXAMPLE, f"--port={port}", f"--max-tokens={TOKENS}"],
            stdout=subprocess.PIPE,
            text=True,
        )
        self.lines, self.pids = queue.SimpleQueue(), {}
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def wait_for(self, size):
        self.pids = {}
        while len(self.pids) < size:
            line = self.lines.get(timeout=LIMIT)
            assert line is not None, "the server has ended"
            # The ranks share the pipe, so a line may hold what several have printed.
            if found := re.search(r"listening on ([\d.]+:\d+)", line):
                self.address = found[1]
            for rank, pid in re.findall(rf"rank (\d+) of {size} is ready, pid (\d+)", line):
                self.pids[int(rank)] = int(pid)

    def ask(self, question):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(f"http://{self.address}", question, LIMIT)

    def close(self):
        self.process.terminate()
        self.process.wait(LIMIT)


def take_port(port):
    for _ in range(LIMIT * 100):
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
        time.sleep(0.01)
    pytest.fail("the port stays taken")


def test_it_gives_the_answers_of_transformers_through_deaths():
    expected = list(answers_of_transformers())
    sky, unicode = (question.encode() for question in QUESTIONS)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.closing(Server(3, port)) as server:
        server.wait_for(3)
        assert server.address.startswith("127.0.0.1:")
        for question, status in (b"\xff", 400), (b"a b " * 9000, 413):
            with pytest.raises(urllib.error.HTTPError) as refusal:
                server.ask(question)
            assert refusal.value.code == status

        # The second question waits behind the first, whose answer has begun.
        first, second = server.ask(sky), server.ask(b"\xef\xbb\xbf" + unicode)
        start = first.read(1)
        os.kill(server.pids[2], signal.SIGKILL)
        assert [(start + first.read()).decode(), second.read().decode()] == expected
        server.wait_for(2)  # which divides neither the heads nor the KV heads

        # Rank 0 dies while idle, and its port stays taken for a while after the other knows.
        os.kill(server.pids[1], signal.SIGSTOP)
        os.kill(server.pids[0], signal.SIGKILL)
        with take_port(port):
            os.kill(server.pids[1], signal.SIGCONT)
            time.sleep(1)
        server.wait_for(1)
        assert server.address == f"127.0.0.1:{port}"
        assert server.ask(sky).read().decode() == expected[0]
