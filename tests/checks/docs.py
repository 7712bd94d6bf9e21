"""Every ```cpp block of README.md and docs/*.md is code that compiles.

A block passes if its lines stand in a file that the build compiles, indentation and blank lines
aside; a line `// ...` skips ahead in that file. Otherwise it must be a whole program, which is
built and run here.
"""

import re
from functools import partial
from pathlib import Path

from harness import OPENSSL, ROOT, STRICT_CXX, WITH_LIBRARY, check, expect, run


def flatten(code):
    return "".join(f"\n{line.strip()}\n" for line in code.splitlines() if line.strip())


COMPILED = [flatten(path.read_text(encoding="utf-8"))
            for folder in ("docs/examples", "tests", "include")
            for path in (ROOT / folder).rglob("*.[ch]pp") if path.parent.name != "compile_errors"]


def is_excerpt(block, source):
    for piece in flatten(block).split("\n// ...\n"):
        if piece not in source:
            return False
        source = source[source.index(piece) + len(piece):]
    return True


def compiles(block):
    if not any(is_excerpt(block, source) for source in COMPILED):
        expect("int main(" in block, f"no file in docs/examples, tests or include has:\n{block}")
        Path("main.cpp").write_text(block, encoding="utf-8")
        run(*STRICT_CXX, WITH_LIBRARY, f"-I{ROOT / 'single_include'}", "main.cpp", "-o", "main",
            "-pthread", *OPENSSL)
        run("./main", timeout=60)


def cases():
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text(encoding="utf-8")
        for block in re.finditer(r"^ *```(?:cpp|c\+\+)\n(.*?)^ *```", text, re.M | re.S):
            line = text.count("\n", 0, block.start()) + 1
            yield f"{page.relative_to(ROOT)}:{line}", partial(compiles, block[1])


check(dict(cases()))
