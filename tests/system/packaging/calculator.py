"""Makes builds of tests/system/packaging/calculator.cpp talk to each other, as two processes.

Usage: calculator.py PROGRAM OTHER_COMMAND...    Each is the server once.
"""

import subprocess
import sys

from harness import ROOT, check, expect, run

SOURCE = ROOT / "tests/system/packaging/calculator.cpp"


def talk(server_command, client_command):
    with subprocess.Popen([*server_command, "serve"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            expect(url, "the server printed no address")
            answer = run(*client_command, "call", url, timeout=60)
            expect(answer == "sum of 1000 terms: 500500\n", f"the client printed: {answer}")
            expect(server.wait(timeout=60) == 0, "the server failed")
        finally:
            server.kill()


def talks_to_itself(program):
    talk([program], [program])


if __name__ == "__main__":
    native, other = sys.argv[1:2], sys.argv[2:]
    check({"the other build calls": lambda: talk(native, other),
           "the other build serves": lambda: talk(other, native)})
