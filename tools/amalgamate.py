"""Writes single_include/missive.hpp: every header of include/, each after those that it needs."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = ROOT / "include"
OUTPUT = ROOT / "single_include/missive.hpp"

JSON, TLS, SRC = "missive/json.hpp", "missive/tls.hpp", "missive/src.hpp"

OUR_INCLUDE = re.compile(r"^#include <(missive/.+?)>.*\n", re.M)
CONDITIONAL_INCLUDES = re.compile(r"^#if .*MISSIVE_.*\n(#include <missive/.*\n)+#endif\n", re.M)
PREAMBLE = """\
// missive: typed actor messaging for C++20, within a process and between machines.
//
// Needs standalone Asio and cereal. Before including it, define MISSIVE_WITH_JSON for the JSON
// serializer, or MISSIVE_WITH_TLS for the TLS transport (and link OpenSSL).
//
// To compile the engine only once, define MISSIVE_SEPARATE_COMPILATION in every file, and
// MISSIVE_IMPLEMENTATION as well in one of them.
//
// Generated from include/ by `./dev single-header`. Do not edit.
#pragma once
"""


def read(header):
    return (INCLUDE / header).read_text(encoding="utf-8")


def unconditional(header):
    return CONDITIONAL_INCLUDES.sub("", read(header))


def closure(entries, text_of=read):
    """Those headers and all of ours that they include, the included ones first."""
    ordered = []

    def visit(header, trail):
        if header in trail:
            raise ValueError("an include cycle: " + " > ".join([*trail, header]))
        if header not in ordered:
            for included in OUR_INCLUDE.findall(text_of(header)):
                visit(included, [*trail, header])
            ordered.append(header)

    for entry in entries:
        visit(entry, [])
    return ordered


def reaching(entry, pattern):
    """The headers through which `entry` includes a foreign header that matches."""
    return [header for header in closure([entry])
            if re.search(f"^#include <({pattern})", read(header), re.M)]


def all_headers():
    return sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*.hpp"))


def entry_headers():
    return sorted(f"missive/{path.name}" for path in INCLUDE.glob("missive/*.hpp"))


def section(header):
    text = OUR_INCLUDE.sub("", unconditional(header)).replace("#pragma once\n", "")
    return f"\n// ---- {header}\n" + re.sub(r"\n{3,}", "\n\n", text).rstrip() + "\n"


def amalgamate():
    always = [entry for entry in entry_headers() if entry not in (JSON, TLS, SRC)]
    with_tls, as_src = "defined(MISSIVE_WITH_TLS)", "defined(MISSIVE_IMPLEMENTATION)"
    with_engine = f"(!defined(MISSIVE_SEPARATE_COMPILATION) || {as_src})"
    # A header stands in the first part that needs it.
    parts = {
        None: closure(always, unconditional),
        "defined(MISSIVE_WITH_JSON)": closure([JSON], unconditional),
        with_tls: closure([TLS], unconditional),
        with_engine: closure(always),
        f"{with_engine} && {with_tls}": closure([TLS]),
        as_src: closure([SRC], unconditional),
        f"{as_src} && {with_tls}": closure([SRC]),
    }
    text, written = PREAMBLE, set()
    for wanted, headers in parts.items():
        sections = "".join(section(header) for header in headers if header not in written)
        text += f"\n#if {wanted}\n{sections}\n#endif // {wanted}\n" if wanted else sections
        written.update(headers)
    return text


if __name__ == "__main__":
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(amalgamate(), encoding="utf-8")
