"""Today's build talks to a build of release 0.1.0, as its server and as its caller.

Usage: releases.py NODE    The program of tests/system/node.

The release's headers come from git. Both sides are tests/system/node/release.hpp.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import CXX, OPENSSL, ROOT, check, expect, run
from serving import serving

RELEASE = "cdb7e11b7df49dd09e2237a5dd90eb7198054e17"
SKIPPED = 77  # as Meson understands it
NODE = os.path.abspath(sys.argv[1])

PRINTED = """\
a wrong name: EndpointNotFound
sends in order: 40000
echo is equal: true
echo in chunks is equal: true
a handler throws: HandlerFailed
its text: out of paper
it may have run: true
no answer: NoReply
over the limit: TooLarge
the caller's unnamed ref: hello
the caller's named ref: hello
the server's unnamed ref: hello
that ref, sent home: hello
its name is empty: true
watch: EndpointStopped
an ask after the stop: EndpointStopped
a circle drains: true
an unknown ask: UnknownMessage
an unknown send: UnknownMessage
a download: ok
a missing file: FileNotFound
"""
# What callAdditions() prints after that, by who calls whom.
ADDITIONS = {
    ("new", "old"): "an aggregate: 30\none object twice: BadMessage\n",
    ("old", "new"): "an aggregate: 30\none object twice: ok\n",
}


def why_there_is_no_release():
    if not shutil.which("git"):
        return "git is not installed"
    if not (ROOT / ".git").exists():
        return "this is no git checkout"
    found = subprocess.run(["git", "-C", ROOT, "cat-file", "-e", RELEASE], capture_output=True,
                           text=True)
    if found.returncode != 0:
        return f"git does not find commit {RELEASE}; is the clone shallow? {found.stderr.strip()}"
    return None


def build_release(folder):
    run("git", "-C", ROOT, "archive", "-o", folder / "release.tar", RELEASE, "include")
    run("tar", "-xf", "release.tar", cwd=folder)
    run(*CXX, "-pthread", f"-I{folder / 'include'}", "-DNODE_IS_OLD",
        *(["-DNODE_HAS_TLS"] if OPENSSL else []), ROOT / "tests/system/node/old_node.cpp",
        "-o", folder / "old", *OPENSSL)
    return folder / "old"


def talk(caller, server, transport, expected):
    contents = os.urandom(3_000_000)
    Path("served").write_bytes(contents)
    with serving(server, "release", "serve", transport, "served") as (_, uris):
        printed = run(caller, "release", "call", transport, *uris.split(), "copy", timeout=120)
    expect(printed == expected, f"the caller printed:\n{printed}")
    expect(Path("copy").read_bytes() == contents, "the download differs from the served file")


if reason := why_there_is_no_release():
    print(f"skipped: {reason}")
    sys.exit(SKIPPED)
with tempfile.TemporaryDirectory(prefix="missive-") as scratch:
    builds = {"new": NODE, "old": build_release(Path(scratch))}
    check({f"the {caller} build calls the {server} one over {transport}":
           partial(talk, builds[caller], builds[server], transport, PRINTED + additions)
           for (caller, server), additions in ADDITIONS.items()
           for transport in (["tcp", "tls"] if OPENSSL else ["tcp"])})
