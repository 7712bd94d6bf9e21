"""Runs a program that prints one line when it is ready, and lives until its input ends."""

import subprocess
from contextlib import contextmanager

from harness import expect


@contextmanager
def serving(*command, **options):
    """Gives the process and that line. It must end well, and is gone afterwards in any case."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True, **options) as process:
        try:
            line = process.stdout.readline().strip()
            expect(line, f"{command[0]} ended before it was ready")
            yield process, line
            process.stdin.close()
            expect(process.wait(timeout=60) == 0, f"{command[0]} gave {process.returncode}")
        finally:
            process.kill()
