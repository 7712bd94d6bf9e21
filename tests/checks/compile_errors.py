"""Misuse must fail to compile, with a first error that says what to do.

Comments in each file of tests/compile_errors/ say what is expected:

    // error: TEXT    TEXT is in the first error. Every case needs one.
    // near: TEXT     TEXT is in the first 20 lines of output.
    // only: gcc-12   The case is for compilers whose name and version start so.

A file holds several cases as `#if CASE == 1`, `#elif CASE == 2` and so on, each with its own
comments below that line. Comments above the first case apply to them all.
"""

import os
import re
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

from harness import CXX, ROOT, WITH_LIBRARY, check, expect, run

SCRATCH = tempfile.TemporaryDirectory(prefix="missive-")
# Without ccache, which may write paths into a precompiled header that hold in one folder only.
COMPILER = [*(word for word in CXX if Path(word).name != "ccache"), WITH_LIBRARY,
            "-DMISSIVE_SEPARATE_COMPILATION"]


@cache
def precompiled(header):
    """A file that includes `header`, and that the compiler finds already parsed."""
    path = Path(SCRATCH.name, Path(header).name)
    path.write_text(f"#include <{header}>\n")
    run(*COMPILER, "-xc++-header", path, "-o", f"{path}.gch")
    return path


def comments(kind, text):
    return re.findall(rf"// {kind}: (.*\S)", text)


def is_refused(source, number, text):
    expect(comments("error", text), "this case has no `// error:` line")
    header = re.search("#include <(missive/.*)>", source.read_text())[1]
    result = subprocess.run(
        [*COMPILER, "-include", precompiled(header), "-fsyntax-only", f"-DCASE={number}", source],
        capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"})
    expect(result.returncode != 0, "it compiled")
    first_error = re.search(r"error: .*|\Z", result.stderr)[0]
    opening = "\n".join(result.stderr.splitlines()[:20])
    for wanted in comments("error", text):
        expect(wanted in first_error, f'"{wanted}" is not in the first error:\n{first_error}')
    for wanted in comments("near", text):
        expect(wanted in opening, f'"{wanted}" is not in the first 20 lines:\n{opening}')


def cases():
    for source in sorted(ROOT.glob("tests/compile_errors/*.cpp")):
        common, *rest = re.split(r"^#(?:el)?if CASE == (\d+)", source.read_text(), flags=re.M)
        for number, own in zip(rest[::2], rest[1::2]) if rest else [(1, "")]:
            text = common + own
            if os.environ["MISSIVE_CXX_ID"].startswith(tuple(comments("only", text)) or ""):
                yield f"{source.name}, case {number}", partial(is_refused, source, number, text)


with SCRATCH:
    check(dict(cases()))
