"""single_include/missive.hpp is all that a program needs of this repository."""

import shutil
from pathlib import Path

from harness import OPENSSL, STRICT_CXX, check, named, run
from amalgamate import OUTPUT
from calculator import SOURCE, talks_to_itself


def build(*more):
    shutil.copy(OUTPUT, ".")
    Path("main.cpp").write_text(SOURCE.read_text().replace("<missive/missive.hpp>", '"missive.hpp"'))
    run(*STRICT_CXX, "main.cpp", "-o", "main", "-pthread", *more)


def copied_beside_a_source_file_it_builds_a_client_and_server():
    build()
    talks_to_itself("./main")


def it_links_from_two_translation_units_with_every_part():
    Path("other.cpp").write_text('#include "missive.hpp"\nusing missive::JsonSerializer;\n'
                                 + ("using missive::TlsTransport;\n" if OPENSSL else ""))
    build("other.cpp", "-DMISSIVE_WITH_JSON", *(OPENSSL and ["-DMISSIVE_WITH_TLS", *OPENSSL]))
    talks_to_itself("./main")


def its_engine_can_be_compiled_in_a_file_of_its_own():
    Path("engine.cpp").write_text('#define MISSIVE_IMPLEMENTATION\n#include "missive.hpp"\n')
    build("engine.cpp", "-DMISSIVE_SEPARATE_COMPILATION",
          *(OPENSSL and ["-DMISSIVE_WITH_TLS", *OPENSSL]))
    talks_to_itself("./main")


check(named(copied_beside_a_source_file_it_builds_a_client_and_server,
            it_links_from_two_translation_units_with_every_part,
            its_engine_can_be_compiled_in_a_file_of_its_own))
