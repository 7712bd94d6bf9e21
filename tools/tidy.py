"""Runs clang-tidy on every file that a build compiles, and prints each finding once.

Usage: tidy.py BUILD_DIR
The library is checked through the files that include it, where its templates are instantiated.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(sys.argv[1]).resolve()


def generate_sources():
    """Runs protoc and its kin, whose headers our files include."""
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "targets", "all"], text=True)
    if generated := re.findall(r"^(.*\.(?:h|hpp)): CUSTOM_COMMAND", listing, re.M):
        subprocess.run(["ninja", "--quiet", "-C", BUILD, *generated], check=True)


def our_sources():
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    sources = {(BUILD / command["file"]).resolve() for command in commands}
    chunks = sorted(source for source in sources if "-unity" in source.name)
    # The chunks take longest, so they start first.
    return chunks + sorted(source for source in sources if not source.is_relative_to(BUILD))


def tidy(source):
    command = ["clang-tidy-19", "--quiet", "-p", BUILD, source]
    return source, subprocess.run(command, capture_output=True, text=True)


# The chunks need the settings too. --config-file would apply the naming rules to system headers
# as well, which takes a quarter longer.
shutil.copy(ROOT / ".clang-tidy", BUILD)
generate_sources()
seen, failed = set(), False
with ThreadPoolExecutor(int(os.environ["JOBS"])) as pool:
    for source, result in pool.map(tidy, our_sources()):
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
