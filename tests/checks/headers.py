"""The headers keep to their layers, and leak nothing into user code. No compiler is run."""

import os
import re

from harness import check, expect, named
from amalgamate import (OUR_INCLUDE, OUTPUT, all_headers, amalgamate, closure, entry_headers,
                        reaching, read, unconditional)

HEADERS = all_headers()

VALUES = ("address|bytes|config|error|may_be_missing|message|options|peer|protocol|result|"
          "serializer_of|time")
ENV_API = "any_env|rpc_env|run_on|async_ask|metrics"

# Lowest first. A header may include those of its own layer and of the layers before it.
LAYERS = {
    "base": rf"detail/base/|api/({VALUES})\.hpp",
    "dispatch": "detail/dispatch/",
    "wire": "detail/wire/",
    "policies": "detail/policies/",
    "pool": "detail/pool/",
    "typed": rf"detail/typed/|api/(?!({ENV_API})\.hpp)",
    "models": "serializer/|transport/",
    "runtime": "detail/runtime/",
    "net": "detail/net/",
    "env": "detail/env/|api/",
    "addons": "addons/",
    "testing": "testing/",
    "entries": r"\w+\.hpp",
}
# These stand on fewer.
ONLY_ON = {"wire": ["base"], "policies": ["base", "dispatch"], "pool": ["base", "dispatch"]}
MOST_DISPATCH_LINES = 1500


def layer(header):
    found = [name for name, pattern in LAYERS.items() if re.match(f"missive/({pattern})", header)]
    expect(found, f"{header} is in no known layer")
    return found[0]


def may_include(header, included):
    own, other = layer(header), layer(included)
    if own == "addons":  # a user could have written them
        return included.startswith(("missive/api/", os.path.dirname(header) + "/"))
    if own == other:
        return True
    if other == "addons":  # the env forwards to the file server
        return own == "entries" or header == "missive/api/rpc_env.hpp"
    order = list(LAYERS)
    return other in ONLY_ON.get(own, order[:order.index(own)])


def code(header):
    return re.sub("//.*", "", read(header))


def headers_of(name):
    return [header for header in HEADERS if layer(header) == name]


def expect_none(offenders):
    expect(not offenders, "\n".join(offenders))


def includes_follow_the_layers():
    expect_none([f"{header} includes {included}"
                 for header in HEADERS for included in OUR_INCLUDE.findall(read(header))
                 if not may_include(header, included)])


def the_wire_protocol_has_no_lock_clock_or_socket():
    banned = r"asio|mutex|atomic|condition_variable|<thread>|lock_guard|[sS]pin_?[lL]ock|\bnow\(\)"
    expect_none([f"{header} has {word}" for header in headers_of("wire")
                 for word in sorted(set(re.findall(banned, code(header))))]
                + [f"{header} reaches Asio" for header in headers_of("wire")
                   if reaching(header, "asio")])


def the_dispatcher_is_tiny():
    lines = sum(read(header).count("\n") for header in headers_of("dispatch"))
    expect(lines <= MOST_DISPATCH_LINES, f"detail/dispatch/ has {lines} lines")


def no_class_has_members_defined_in_another_header():
    # Only what stands in a namespace is not indented, and there `Name::` precedes a member.
    member = r"^(?:[^\s#][^(=\n]*?)??\b(\w+)(?:<[^<>]*>)?::(?:operator[^(\n]*|~?\w+)\("
    nested = r"^(?:class|struct) (\w+)(?:<.*>)?::\w+ [^;]*{"
    classes = {header: set(re.findall(r"\b(?:class|struct) (?:\[\[.*?]] )?(\w+)(?: final)? [:{]",
                                      code(header))) for header in HEADERS}
    everywhere = set().union(*classes.values())
    expect_none([f"{header} defines members of {name}" for header in HEADERS
                 for name in sorted({*re.findall(member, code(header), re.M),
                                     *re.findall(nested, code(header), re.M)})
                 if name in everywhere - classes[header]])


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


check(named(includes_follow_the_layers, the_wire_protocol_has_no_lock_clock_or_socket,
            the_dispatcher_is_tiny, no_class_has_members_defined_in_another_header,
            includes_are_spelled_with_angle_brackets,
            every_header_is_reached_from_an_entry_header,
            defining_an_endpoint_needs_neither_asio_nor_cereal,
            the_default_header_needs_neither_openssl_nor_json, no_macro_leaks, no_using_leaks,
            separate_compilation_leaves_the_engine_out, the_single_header_is_not_stale))
