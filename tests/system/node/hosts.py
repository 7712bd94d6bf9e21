"""A client and a server talk over TLS between two network namespaces, joined by a veth pair.

Usage: hosts.py NODE    The program of tests/system/node.
The namespaces have no names and touch no other network, so they end with their processes.
"""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager

from harness import check, expect, named, run
from serving import serving

NODE = os.path.abspath(sys.argv[1])
SECRET = secrets.token_hex(32)
SERVER, CLIENT = "192.0.2.1", "192.0.2.2"
SKIPPED = 77


def obstacle():
    for tool in "ip", "unshare", "nsenter":
        if not shutil.which(tool):
            return f"there is no {tool} (Debian: iproute2, util-linux)"
    trial = subprocess.run(["unshare", "--net", "ip", "link", "add", "type", "veth"],
                           capture_output=True, text=True)
    return trial.returncode != 0 and f"cannot make a namespace with a veth pair: {trial.stderr}"


def namespace():
    return serving("unshare", "--net", "sh", "-c", "echo $$; exec cat")


def inside(pid):
    return "nsenter", "--net", "--target", pid


@contextmanager
def two_hosts():
    """Gives the URI of a server, and what puts a command on its host, and on the other."""
    with namespace() as (_, near), namespace() as (_, far):
        run(*inside(near), "ip", "link", "add", "wire", "type", "veth",
            "peer", "name", "wire", "netns", far)
        for host, address in (near, SERVER), (far, CLIENT):
            run(*inside(host), "ip", "-batch", "-",
                input=f"address add {address}/24 dev wire\nlink set wire up\nlink set lo up\n")
        with serving(*inside(near), NODE, "serve-host", SECRET, SERVER) as (_, uri):
            expect(f"@{SERVER}:" in uri, f"the server advertises {uri}")
            yield uri, inside(near), inside(far)


def call(host, *arguments):
    printed = run(*host, NODE, "call-host", *arguments, timeout=300)
    return dict(line.split(": ", 1) for line in printed.splitlines())


def another_host_asks_and_is_called_back():
    with two_hosts() as (uri, _, far):
        outcomes = call(far, SECRET, uri)
    expect(outcomes["echo"] == outcomes["call back"] == "ok", outcomes)


def a_wrong_secret_is_refused():
    with two_hosts() as (uri, _, far):
        outcomes = call(far, secrets.token_hex(32), uri)
    expect(outcomes["echo"].startswith("AuthFailed"), outcomes)


def a_loopback_ref_works_on_its_host():
    with two_hosts() as (uri, near, _):
        outcomes = call(near, SECRET, uri)
    expect(outcomes.get("neighbour") == "ok", outcomes)


def a_loopback_ref_that_left_its_host_fails_without_dialling():
    with two_hosts() as (uri, _, far):
        outcome = call(far, SECRET, uri, "decoy").get("neighbour", "")
    expect(outcome.startswith("Unreachable") and "loopback address of another host" in outcome,
           outcome)


if reason := obstacle():
    print("skipped:", reason)
    sys.exit(SKIPPED)
check(named(another_host_asks_and_is_called_back, a_wrong_secret_is_refused,
            a_loopback_ref_works_on_its_host,
            a_loopback_ref_that_left_its_host_fails_without_dialling))
