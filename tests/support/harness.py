"""What the scripted tests share: the compiler that Meson chose, running programs, and counting."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tools"))

CXX = shlex.split(os.environ.get("MISSIVE_CXX", "c++"))
if not any(word.startswith("-std=") for word in CXX):
    CXX.append("-std=c++20")
STRICT_CXX = [*CXX, "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
WITH_LIBRARY = f"-I{ROOT / 'include'}"
OPENSSL = ["-lssl", "-lcrypto"] if os.environ.get("MISSIVE_HAS_OPENSSL") == "true" else []


def expect(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def run(*command, timeout=600, **options):
    """Returns the output of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    expect(result.returncode == 0,
           f"{shlex.join(map(str, command))} gave {result.returncode}:\n"
           f"{result.stdout}{result.stderr}")
    return result.stdout


def named(*functions):
    """Test cases that are called what their functions are."""
    return {function.__name__.replace("_", " "): function for function in functions}


def check(cases):
    """Runs each of {name: function} in an empty folder outside the checkout, then exits."""
    failed = 0
    for name, case in cases.items():
        with tempfile.TemporaryDirectory(prefix="missive-") as folder:
            os.chdir(folder)
            try:
                case()
            except (AssertionError, OSError, ValueError, subprocess.TimeoutExpired) as error:
                failed += 1
                print(f"FAILED: {name}\n{error}\n", flush=True)
            os.chdir(ROOT)
    print(f"test cases: {len(cases) - failed} passed | {failed} failed")
    sys.exit(failed > 0)
