"""Takes one sample: starts a contender's processes, keeps them in step, and always ends them."""

import json
import os
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .model import Entry, Row, Sample

SOURCES = Path(__file__).resolve().parents[1]
COMPILE_PROGRAMS = ("missive-compile", "asio")
DEADLINE_SECONDS = 120
SMOKE_CAPS = {"count": 8, "bytes": 300_000, "connections": 4, "endpoints": 8, "in_flight": 8}


class Failed(Exception):
    pass


class Half:
    """A client or server process that prints lines of JSON and waits for a line after each."""

    def __init__(self, command):
        self.errors = tempfile.TemporaryFile("w+")
        self.process = subprocess.Popen([*command, "--supervised"], stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, stderr=self.errors, bufsize=0)
        self.deadline = threading.Timer(DEADLINE_SECONDS, self.process.kill)
        self.deadline.daemon = True
        self.deadline.start()

    def read(self):
        if line := self.process.stdout.readline():
            return json.loads(line)
        status = self.process.wait()
        self.errors.seek(0)
        raise Failed(f"{' '.join(self.process.args)} ended with status {status}"
                     f" (the deadline is {DEADLINE_SECONDS} s)\n{self.errors.read()[-2000:]}")

    def proceed(self):
        try:
            self.process.stdin.write(b"\n")
        except BrokenPipeError:
            pass  # the next read says why

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.deadline.cancel()
        with self.process, self.errors:  # closing its input ends a server on another machine
            self.process.kill()


@dataclass
class Launcher:
    build: Path
    compiler: list[str]
    seconds: float
    smoke: bool
    server_shell: list[str]
    server_host: str

    def options(self, row: Row, entry: Entry) -> dict:
        options = {"seconds": self.seconds, **row.options, **entry.options}
        caps = SMOKE_CAPS if self.smoke else {}
        return {name: min(value, caps.get(name, value)) for name, value in options.items()}

    def command(self, row: Row, entry: Entry) -> list[str]:
        if entry.program in COMPILE_PROGRAMS:
            return [*self.compiler, "-std=c++20", "-fsyntax-only" if self.smoke else "-O2",
                    *(["-DMISSIVE_SEPARATE_COMPILATION"] if entry.options.get("separate") else []),
                    f"-I{SOURCES.parent / 'include'}", "-c", "-o", os.devnull,
                    str(SOURCES / "compile" / f"{entry.workload}.cpp")]
        flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
                 for name, value in self.options(row, entry).items()]
        return [str(self.build / f"bench-{entry.program}"), entry.workload, *flags]

    def sample(self, row: Row, entry: Entry) -> Sample:
        command = self.command(row, entry)
        if entry.program in COMPILE_PROGRAMS:
            return time_compiler(command)
        return self.options(row, entry) | self.run(command, row.pairs)

    def run(self, command: list[str], pairs: int) -> Sample:
        with ExitStack() as stack:
            if not self.server_shell:
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="missive-"))
                command = [*command, f"--directory={directory}"]
            serving = [*self.server_shell, *command, "--serve", f"--host={self.server_host}"]
            servers = [stack.enter_context(Half(serving)) for _ in range(pairs)]
            connects = [[f"--connect={server.read()['address']}"] for server in servers] or [[]]
            clients = [stack.enter_context(Half(command + connect)) for connect in connects]
            for client in clients:
                client.read()  # warmed up
            step(servers)  # counting from here
            return combine(step(clients), step(servers))


def step(halves: list[Half]) -> list[Sample]:
    for half in halves:
        half.proceed()
    return [half.read() for half in halves]


def combine(clients: list[Sample], servers: list[Sample]) -> Sample:
    def total(name, halves):
        return sum(half[name] for half in halves)

    return {
        **{name: median(client[name] for client in clients if name in client)
           for name in clients[0]},
        "count": total("count", clients),
        "seconds": max(client["seconds"] for client in clients),
        "cpuSeconds": total("cpuSeconds", clients + servers),
        "peakBytes": total("peakBytes", clients + servers),
        "serverKeptBytes": total("keptBytes", servers),
    }


def time_compiler(command: list[str]) -> Sample:
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as compiler:
        errors = compiler.stderr.read()
        _, status, usage = os.wait4(compiler.pid, 0)
    if status != 0:
        raise Failed(f"{' '.join(command)}\n{errors[:2000]}")
    return {"count": 1, "seconds": time.perf_counter() - start,
            "cpuSeconds": usage.ru_utime + usage.ru_stime, "peakBytes": usage.ru_maxrss * 1024}
