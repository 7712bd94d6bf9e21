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
    """Runs protoc and its kin, whose headers our files include, and joins the small programs."""
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "targets", "all"], text=True)
    if generated := re.findall(r"^(.*\.(?:h|hpp)|.*-joined\.cpp): CUSTOM_COMMAND", listing, re.M):
        subprocess.run(["ninja", "--quiet", "-C", BUILD, *generated], check=True)


def jobs():
    """The files to check. The longest come first."""
    sources = {(BUILD / entry["file"]).resolve()
               for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    joined = {source for source in sources if source.stem.endswith(("-chunk", "-joined"))}
    return [*sorted(joined, key=lambda source: -source.stat().st_size),
            *sorted(source for source in sources if not source.is_relative_to(BUILD))]


def tidy(source):
    command = ["clang-tidy-19", "--quiet", "-p", BUILD, source]
    return source, subprocess.run(command, capture_output=True, text=True, cwd=BUILD)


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
