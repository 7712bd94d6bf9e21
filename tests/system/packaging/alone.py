"""Each entry header and each example compiles with nothing included before it."""

import os
from functools import partial

from harness import OPENSSL, ROOT, STRICT_CXX, WITH_LIBRARY, check, expect, named, run
from amalgamate import all_headers, entry_headers, reaching

# Compiling every one takes minutes, so that is left to `./dev portability headers`.
HEADERS = all_headers() if os.environ.get("MISSIVE_EVERY_HEADER") else entry_headers()
EXAMPLES = ROOT / "docs/examples"


def parse(*arguments, **options):
    run(*STRICT_CXX, WITH_LIBRARY, "-fsyntax-only", *arguments, **options)


def a_file_that_uses_nothing_gets_next_to_no_code():
    run(*STRICT_CXX, WITH_LIBRARY, "-O2", "-c", "-o", "nothing.o",
        ROOT / "benchmarks/compile/nothing.cpp")
    code_bytes = int(run("size", "nothing.o").splitlines()[1].split()[0])
    expect(code_bytes < 10_000, f"it has {code_bytes} bytes")


def asio_may_be_built_without_its_older_executors():
    parse("-DASIO_NO_TS_EXECUTORS", EXAMPLES / "asio_server.cpp")


check(named(a_file_that_uses_nothing_gets_next_to_no_code,
            asio_may_be_built_without_its_older_executors)
      | {f"{header} compiles alone": partial(parse, "-xc++", "-", input=f"#include <{header}>\n")
         for header in HEADERS if OPENSSL or not reaching(header, "openssl|asio/ssl")}
      | {f"{example.name} compiles alone": partial(parse, "-DMISSIVE_SEPARATE_COMPILATION", example)
         for example in sorted(EXAMPLES.glob("*.cpp")) if OPENSSL or "tls" not in example.name})
