"""Prints "N passed, N failed" for Meson test logs, and fails unless all is well.

Usage: count_tests.py FAILED_STEPS LOG...
Meson counts programs; this counts the cases that they report. A step that failed without a failing
case (the build, say) counts as one failure.
"""

import json
import re
import sys
from pathlib import Path

passed = failed = 0
for log in filter(Path.exists, map(Path, sys.argv[2:])):
    for test in map(json.loads, log.read_text().splitlines()):
        summary = re.search(r"test cases:.*?(\d+) passed \| +(\d+) failed", test["stdout"])
        good, bad = map(int, summary.groups()) if summary else (test["result"] == "OK", 0)
        passed += good
        failed += max(bad, test["result"] not in ("OK", "SKIP"))

failed = max(failed, int(sys.argv[1]))
print(f"{passed} passed, {failed} failed")
sys.exit(failed > 0 or passed == 0)
