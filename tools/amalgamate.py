"""Writes single_include/missive.hpp: every header of include/, each after those that it needs."""

import re
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = ROOT / "include"
OUTPUT = ROOT / "single_include/missive.hpp"

# Parts that cost a dependency or much compile time, and the macros that ask for them.
OPTIONAL = {"missive/json.hpp": "MISSIVE_WITH_JSON", "missive/tls.hpp": "MISSIVE_WITH_TLS"}

OUR_INCLUDE = re.compile(r"^#include <(missive/.+?)>.*\n", re.M)
PREAMBLE = """\
// missive: typed actor messaging for C++20, within a process and between machines.
//
// Needs standalone Asio and cereal. Before including it, define MISSIVE_WITH_JSON for the JSON
// serializer, or MISSIVE_WITH_TLS for the TLS transport (and link OpenSSL).
//
// Generated from include/ by `./dev single-header`. Do not edit.
#pragma once
"""


def read(header):
    return (INCLUDE / header).read_text(encoding="utf-8")


def closure(entries):
    """Those headers and all of ours that they include, the included ones first."""
    ordered = []

    def visit(header, trail):
        if header in trail:
            raise ValueError("an include cycle: " + " > ".join([*trail, header]))
        if header not in ordered:
            for included in OUR_INCLUDE.findall(read(header)):
                visit(included, [*trail, header])
            ordered.append(header)

    for entry in entries:
        visit(entry, [])
    return ordered


def entry_headers():
    return sorted(f"missive/{path.name}" for path in INCLUDE.glob("missive/*.hpp"))


def section(header):
    text = OUR_INCLUDE.sub("", read(header)).replace("#pragma once\n", "")
    return f"\n// ---- {header}\n" + re.sub(r"\n{3,}", "\n\n", text).rstrip() + "\n"


def amalgamate():
    always = closure(entry for entry in entry_headers() if entry not in OPTIONAL)
    parts = {macro: closure([entry]) for entry, macro in OPTIONAL.items()}

    def condition(header):
        return " || ".join(f"defined({macro})" for macro in parts if header in parts[macro])

    text = PREAMBLE + "".join(map(section, always))
    on_request = (header for header in closure(OPTIONAL) if header not in always)
    for wanted, headers in groupby(on_request, condition):
        text += f"\n#if {wanted}\n{''.join(map(section, headers))}\n#endif // {wanted}\n"
    return text


if __name__ == "__main__":
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(amalgamate(), encoding="utf-8")
