"""Runs clang-tidy on every file that a build compiles, and prints each finding once.

Usage: tidy.py BUILD_DIR
The library is checked through the files that include it, where its templates are instantiated.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(sys.argv[1]).resolve()
BUNDLED = ["benchmarks/missive", "docs/examples"]


def generate_sources():
    """Runs protoc and its kin, whose headers our files include."""
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "targets", "all"], text=True)
    if generated := re.findall(r"^(.*\.(?:h|hpp)): CUSTOM_COMMAND", listing, re.M):
        subprocess.run(["ninja", "--quiet", "-C", BUILD, *generated], check=True)


def bundle(name, sources, command):
    """Joins small programs into one file, since the library's headers cost more than they do."""
    heads = [re.sub(r'"(.*)"', lambda m: f'"{source.parent / m[1]}"'
                    if (source.parent / m[1]).exists() else m[0], line)
             for source in sources
             for line in re.findall(r"^#(?:include|define ASIO_).*", source.read_text(), re.M)]
    lines = [*sorted(dict.fromkeys(heads), key=lambda line: "define" not in line),
             "namespace bench {}"]
    for source in sources:
        lines += [f"namespace {source.stem}_file {{",
                  "namespace bench { using namespace ::bench; }", f'#include "{source}"', "}"]
    path = BUILD / f"{name}.cpp"
    path.write_text("".join(f"{line} // NOLINT\n" for line in lines))
    flags = [word for word in shlex.split(command) if word.startswith(("-I", "-D", "-W", "-std"))]
    return [path, "--", *flags, "-Wno-return-type"]  # in a namespace, main() is no longer special


def jobs():
    """The arguments of each run of clang-tidy. The longest come first."""
    commands = {(BUILD / entry["file"]).resolve(): entry["command"]
                for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    yield from ([source] for source in sorted(commands) if "-chunk" in source.name)
    rest = sorted(source for source in commands if not source.is_relative_to(BUILD))
    for folder in BUNDLED:
        sources = [source for source in rest if source.parent == ROOT / folder]
        rest = [source for source in rest if source not in sources]
        yield bundle(folder.replace("/", "-"), sources, commands[sources[0]])
    yield from ([source] for source in rest)


def tidy(arguments):
    command = ["clang-tidy-19", "--quiet", "-p", BUILD, *arguments]
    return arguments[0], subprocess.run(command, capture_output=True, text=True, cwd=BUILD)


# The chunks need the settings too. --config-file would apply the naming rules to system headers
# as well, which takes a quarter longer.
shutil.copy(ROOT / ".clang-tidy", BUILD)
generate_sources()
seen, failed = set(), False
with ThreadPoolExecutor(int(os.environ["JOBS"])) as pool:
    for source, result in pool.map(tidy, jobs()):
        print("clang-tidy", os.path.relpath(source), flush=True)
        for finding in re.split(r"^(?=.*:\d+:\d+: error: )", result.stdout, flags=re.M):
            if (headline := finding.partition("\n")[0]) not in seen:
                seen.add(headline)
                print(finding, end="")
        if result.returncode != 0:
            failed = True
            if not result.stdout:
                print(result.stderr)
sys.exit(failed)
