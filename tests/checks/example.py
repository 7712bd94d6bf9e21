"""Runs an example, which must succeed and print what the .out file beside its source holds.

Usage: example.py PROGRAM SOURCE
"""

import subprocess
import sys
from difflib import unified_diff
from pathlib import Path

printed = subprocess.run(sys.argv[1], stdout=subprocess.PIPE, text=True, check=True).stdout
recorded = Path(sys.argv[2]).with_suffix(".out")
if recorded.exists() and printed != (expected := recorded.read_text()):
    sys.exit("".join(unified_diff(expected.splitlines(True), printed.splitlines(True),
                                  recorded.name, "printed")))
