"""The processes of the soak: three that listen and one in client mode, each loading the others."""

import json
import os
import select
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path

from harness import expect

PATIENCE = 90  # seconds; longer than a member's own timeouts, which say more


class Member:
    def __init__(self, program, port, others):
        self.port = port
        self.command = [program, "soak", port, *others]
        self.process = None
        self.status = {"peers": {}}
        self.earlier_lives = Counter()

    def start(self):
        self.earlier_lives = self.totals()
        self.status = {"peers": {}}
        # In a group of its own, so that the system ends it if it is orphaned while paused.
        self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        bufsize=0, preexec_fn=os.setpgrp)

    def kill(self):
        if self.process:
            with self.process:
                self.process.kill()

    def quit(self):
        self.process.communicate(timeout=PATIENCE)
        expect(self.process.returncode == 0, f"member {self.port} gave {self.process.returncode}")

    def poll(self, order):
        try:
            self.process.stdin.write(f"{order}\n".encode())
        except BrokenPipeError:
            pass  # the end of its output is reported below
        expect(select.select([self.process.stdout], [], [], PATIENCE)[0],
               f"member {self.port} hangs")
        if not (line := self.process.stdout.readline()):
            raise AssertionError(f"member {self.port} died with {self.process.wait(PATIENCE)}")
        self.status = json.loads(line)

    def totals(self):
        return sum(map(Counter, self.status["peers"].values()), self.earlier_lives)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def resident_mib(self):
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def reserve_port():
    """A bound socket that does not listen keeps a port from strangers while its member is dead."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Cluster:
    def __init__(self, program):
        self.holders = [reserve_port() for _ in range(3)]
        ports = [str(holder.getsockname()[1]) for holder in self.holders]
        self.members = [Member(program, own, [port for port in ports if port != own])
                        for own in [*ports, "client"]]
        self.order = "calm"

    def close(self):
        for member in self.members:
            member.kill()
        for holder in self.holders:
            holder.close()

    def wait_until(self, what, holds, members):
        deadline = time.monotonic() + PATIENCE
        while True:
            for member in members:
                member.poll(self.order)
            if holds():
                return
            expect(time.monotonic() < deadline,
                   f"no {what} within {PATIENCE} s: {[member.status for member in members]}")
            time.sleep(0.02)

    def await_rounds(self, kind, count, absent=None):
        """Waits for that many more rounds on every link, or on those to an absent member."""
        present = [member for member in self.members if member is not absent]

        def rounds():
            return [counts[kind] for member in present
                    for port, counts in member.status["peers"].items()
                    if absent is None or port == absent.port]

        self.wait_until("status", lambda: True, present)
        before = rounds()
        self.wait_until(kind, lambda: all(new >= old + count for new, old in zip(rounds(), before)),
                        present)

    def await_health(self):
        # The first round may have begun before the fault ended.
        self.await_rounds("good rounds", 2)
        self.wait_until("single connection per peer", lambda: all(
            member.status["connections"] == len(self.members) - 1 for member in self.members),
            self.members)
