"""The server's ranks as processes of the test's own, which it can kill and replace."""

import http.client
import json
import os
import re
import secrets
import signal
import socket
import subprocess
import time

LOOPBACK = "127.0.0.1"
TIMEOUT = 60


def wait_for(condition):
    deadline, pause = time.monotonic() + TIMEOUT, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def receive(connection):
    response = connection.getresponse()
    body = response.read()
    connection.close()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(body) if is_json else body


class Job:
    def __init__(self, program, model, log):
        self.program, self.model, self.log = program, model, log
        self.ranks, self.processes = {}, []
        self.host = self.port = None
        # While this is bound, only a listener that asks for the port by number gets it.
        self.reservation = socket.socket()
        self.reservation.bind((LOOPBACK, 0))
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.environment = os.environ | {
            "GYRE_ADDRESS": f"{LOOPBACK}:{self.reservation.getsockname()[1]}",
            "GYRE_KEY": secrets.token_hex(),
            "GYRE_LIVENESS": f"{TIMEOUT}s",
            "GYRE_SPIN": "0",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        self.reservation.close()
        print(self.log.read_text(), end="")

    def spawn(self, launcher=(), model=None, **variables):
        command = [*launcher, self.program, "--port", "0", model or self.model]
        with self.log.open("a") as log:
            process = subprocess.Popen(command, env=self.environment | variables, stderr=log)
        self.processes.append(process)
        return process

    def start_rank(self, rank, **options):
        self.ranks[rank] = self.spawn(GYRE_RANK=str(rank), **options)
        return self.ranks[rank]

    def start(self, size):
        self.environment["GYRE_SIZE"] = str(size)
        for rank in range(size):
            self.start_rank(rank)
        self.wait_until_listening()
        # Rank 0 may listen while others still finish their creation, which a kill would fail.
        assert receive(self.ask([0], 1))[0] == 200

    def wait_until_listening(self):
        def announcement():
            assert self.processes[0].poll() is None, "the server did not start"
            return re.search(r"listening on (\S+) port (\d+)\n", self.log.read_text())

        self.host, self.port = wait_for(announcement).groups()

    def send(self, method, path, body=None):
        connection = http.client.HTTPConnection(LOOPBACK, int(self.port), timeout=TIMEOUT)
        connection.request(method, path, body)
        return connection

    def ask(self, prompt, count):
        return self.send("POST", "/generate", json.dumps({"tokens": prompt, "count": count}))

    def status(self):
        return receive(self.send("GET", "/status"))[1]

    def wait_for_status(self, name, value):
        wait_for(lambda: self.status()[name] == value)

    def freeze(self, rank):
        self.ranks[rank].send_signal(signal.SIGSTOP)
        os.waitpid(self.ranks[rank].pid, os.WUNTRACED)

    def thaw(self, rank):
        self.ranks[rank].send_signal(signal.SIGCONT)

    def kill(self, rank):
        self.ranks[rank].kill()
        self.ranks.pop(rank).wait()

    def exit_statuses(self):
        return {process.wait(TIMEOUT) for process in self.ranks.values()}

    def stop(self):
        self.ranks[0].terminate()
        assert self.exit_statuses() == {0}
