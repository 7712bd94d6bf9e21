"""Runs an example, which must succeed and print what the .out file beside its source holds.

Usage: example.py SOURCE COMMAND...
"""

import subprocess
import sys
from difflib import unified_diff
from pathlib import Path

printed = subprocess.run(sys.argv[2:], stdout=subprocess.PIPE, text=True, check=True).stdout
recorded = Path(sys.argv[1]).with_suffix(".out")
if recorded.exists() and printed != (expected := recorded.read_text()):
    sys.exit("".join(unified_diff(expected.splitlines(True), printed.splitlines(True),
                                  recorded.name, "printed")))
