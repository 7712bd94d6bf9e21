"""Two versions of a protocol talk both ways, between g++ and clang where both are installed.

Usage: versions.py NODE    The program of tests/system/node.
"""

import os
import shutil
import sys
from functools import partial

from harness import ROOT, WITH_LIBRARY, check, expect, run
from serving import serving

NODE = os.path.abspath(sys.argv[1])
# What the caller prints, by its version and the server's.
PRINTED = {
    ("1", "2"): "ada runs job 42 on 4 cores and 1 gpus\n",
    ("2", "1"): "drain: UnknownMessage\nada runs job 42 on 4 cores, queue -1\n",
    ("2", "2"): "drain: ok\nada runs job 42 on 4 cores and 7 gpus, queue 3\n",
}


def pair(caller, server):
    for (calling, served), expected in PRINTED.items():
        with serving(server, "serve-version", served) as (_, uri):
            printed = run(caller, "call-version", calling, uri, timeout=60)
        expect(printed == expected, f"version {calling}, calling {served}, printed:\n{printed}")


def pair_with_build_by(compiler):
    source = ROOT / "tests/system/node/node.cpp"
    run(compiler, "-std=c++20", "-pthread", WITH_LIBRARY, f"-I{ROOT / 'tests'}", source, "-o", "other")
    pair(NODE, "./other")
    pair("./other", NODE)


cases = {"versions mix within one build": partial(pair, NODE, NODE)}
is_clang = os.environ.get("MISSIVE_CXX_ID", "").startswith("clang")
others = ["g++"] if is_clang else ["clang++-19", "clang++"]
if other := next(filter(shutil.which, others), None):
    cases[f"versions mix with a build by {other}"] = partial(pair_with_build_by, other)
else:
    print(f"one compiler only: there is no {others[0]}")
check(cases)
