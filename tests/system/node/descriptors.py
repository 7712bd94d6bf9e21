"""A server that has run out of descriptors waits between its tries to accept, and recovers.

Usage: descriptors.py NODE    The program of tests/system/node.
This is no unit test, because UBSan needs descriptors itself and reports false errors without them.
"""

import os
import resource
import socket
import subprocess
import sys
import time

from harness import check, expect, named, run
from serving import serving

NODE = os.path.abspath(sys.argv[1])


def accept_backs_off_and_recovers():
    with serving(NODE, "serve-version", "1", stderr=subprocess.PIPE) as (server, uri):
        usual = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (0, usual[1]))
        start = time.monotonic()
        with socket.create_connection(("127.0.0.1", uri.rpartition(":")[2]), timeout=60) as waiting:
            for _ in range(5):
                warning = server.stderr.readline()
                expect("cannot accept a connection" in warning, f"the server said: {warning}")
            # A slow machine can only lengthen this.
            expect(time.monotonic() - start > 0.1, "the server tries again without a pause")

            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, usual)
            waiting.sendall(b"missive\n")
            expect(waiting.recv(1) == b"m", "the connection that had waited was not greeted")
        run(NODE, "call-version", "1", uri, timeout=60)


check(named(accept_backs_off_and_recovers))
