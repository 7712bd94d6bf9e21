"""The headers keep to their layers, and leak nothing into user code. No compiler is run."""

import os
import re

from harness import check, expect, named
from amalgamate import (OUR_INCLUDE, OUTPUT, all_headers, amalgamate, closure, entry_headers,
                        reaching, read, unconditional)

HEADERS = all_headers()

# A header may include those of its own layer and of the layers before it. The first match counts.
VALUES = "address|bytes|config|error|may_be_missing|message|peer|protocol|result|serializer_of|time"
LAYERS = [rf"detail/base/|api/({VALUES})\.hpp", "detail/|api/|serializer/|transport/|addons/",
          "testing/", r"\w+\.hpp"]


def layer(header):
    found = [place for place, pattern in enumerate(LAYERS) if re.match(f"missive/({pattern})", header)]
    expect(found, f"{header} is in no known layer")
    return found[0]


def expect_none(offenders):
    expect(not offenders, "\n".join(offenders))


def includes_follow_the_layers():
    expect_none([f"{header} includes {included}"
                 for header in HEADERS for included in OUR_INCLUDE.findall(read(header))
                 if layer(included) > layer(header)])


def an_addon_includes_only_the_api_and_itself():
    expect_none([f"{header} includes {included}"
                 for header in HEADERS if header.startswith("missive/addons/")
                 for included in OUR_INCLUDE.findall(read(header))
                 if not included.startswith(("missive/api/", os.path.dirname(header) + "/"))])


def includes_are_spelled_with_angle_brackets():
    expect_none([header for header in HEADERS if re.search(r'^#include "', read(header), re.M)])


def every_header_is_reached_from_an_entry_header():
    expect_none(sorted(set(HEADERS) - set(closure(entry_headers()))))


def defining_an_endpoint_needs_neither_asio_nor_cereal():
    expect_none(reaching("missive/endpoint.hpp", "asio|cereal"))


def the_default_header_needs_neither_openssl_nor_json():
    expect_none(reaching("missive/missive.hpp", "openssl|asio/ssl|cereal/archives/json"))


def separate_compilation_leaves_the_engine_out():
    engine = "dispatch/cell|detail/(policies|pool|wire|net)/|transport/asio_stream"
    entries = [f"missive/{name}.hpp" for name in ("missive", "json", "tls", "testing")]
    expect_none([header for header in closure(entries, unconditional) if re.search(engine, header)])


def no_macro_leaks():
    expect_none([f"{header} leaves {macro} defined"
                 for header in HEADERS for macro in re.findall(r"#\s*define (\w+)", read(header))
                 if not re.search(rf"#\s*undef {macro}\b", read(header))])


def no_using_leaks():
    # clang-format closes each namespace with a comment, and indents only classes and functions.
    def leaks(text):
        outside = re.sub(r"^namespace (\S+) {$.*?^} // namespace \1$", "", text, flags=re.M | re.S)
        return re.search("^using namespace", text, re.M) or re.search("^using ", outside, re.M)

    expect_none([header for header in HEADERS if leaks(read(header))])


def the_single_header_is_not_stale():
    expect(OUTPUT.read_text(encoding="utf-8") == amalgamate(), "run ./dev single-header")


check(named(includes_follow_the_layers, includes_are_spelled_with_angle_brackets,
            an_addon_includes_only_the_api_and_itself,
            every_header_is_reached_from_an_entry_header,
            defining_an_endpoint_needs_neither_asio_nor_cereal,
            the_default_header_needs_neither_openssl_nor_json, no_macro_leaks, no_using_leaks,
            separate_compilation_leaves_the_engine_out, the_single_header_is_not_stale))
