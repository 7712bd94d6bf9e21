"""Clients that flood, stall and leave cannot take a server far past its bound, nor keep others out.

Usage: siege.py NODE [full [ATTACK]]    NODE is the program of tests/system/node.

The full form has 1,000 clients, the default bounds, and a minute. The other has a sixteenth of the
clients and of the bounds, and a few seconds. ATTACK picks one of attackers.py in place of them all.
"""

import os
import re
import resource
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import attackers
from harness import check, expect, named

NODE, IS_FULL = os.path.abspath(sys.argv[1]), sys.argv[2:3] == ["full"]
ATTACKS = [getattr(attackers, name) for name in sys.argv[3:]] or attackers.ATTACKS
SCALE, ROUNDS, SECONDS_PER_ROUND = (1, 60, 1) if IS_FULL else (16, 8, 0.25)
CLIENTS = 1000 // SCALE
ENVS = CLIENTS // 10  # of the clients, so many are real envs
MOST_MIB = 2560 if IS_FULL else 2560 // SCALE + 64  # the program and its caches do not shrink
LONGEST_MS = 1000 if IS_FULL else 30_000  # the small form shares its machine with other tests


def start(stack, *words, **options):
    """Returns the process and its first line. It is killed when the stack unwinds."""
    process = stack.enter_context(subprocess.Popen(
        [NODE, *map(str, words)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        preexec_fn=os.setpgrp, **options))
    stack.callback(process.kill)
    return process, process.stdout.readline().split()


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) // 1024


def a_server_withstands_a_siege():
    with ExitStack() as stack:
        log = stack.enter_context(open("log", "w"))
        server, (port,) = start(stack, "serve-depots", SCALE, stderr=log)
        visitor, _ = start(stack, "visit-desk", port)
        envs, _ = start(stack, "flood-depots", port, ENVS)
        mob = stack.enter_context(closing(attackers.Mob(port, CLIENTS - ENVS, ATTACKS)))
        for number in range(1, ROUNDS + 1):
            mob.flood(SECONDS_PER_ROUND)
            mob.replace(CLIENTS // 50)
            if number in (ROUNDS // 2, ROUNDS * 3 // 4):
                envs.send_signal(signal.SIGSTOP if number == ROUNDS // 2 else signal.SIGKILL)

        expect(server.poll() is None, f"the server died with {server.returncode}")
        peak = peak_mib(server)
        report = visitor.communicate(timeout=120)[0].split()
        expect(visitor.returncode == 0, "the well-behaved client failed")
        asks, longest = int(report[0]), float(report[1])
        print(f"{mob.joined + ENVS} clients, {CLIENTS} at a time, wrote {mob.written >> 20} MiB "
              f"or more. The server's peak was {peak} MiB. The slowest of {asks} asks of a "
              f"well-behaved client took {longest:.0f} ms.")
        expect(peak <= MOST_MIB, f"the server passed {MOST_MIB} MiB")
        expect(longest <= LONGEST_MS, f"an ask took more than {LONGEST_MS} ms")
        expect("maxBytesForAllPeers" in Path("log").read_text(), "the log does not name the limit")


_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the processes are ended too
check(named(a_server_withstands_a_siege))
