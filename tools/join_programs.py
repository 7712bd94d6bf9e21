"""Joins small programs into one source file, since the library costs more to compile than they do.

Usage: join_programs.py OUTPUT FUNCTION CHOOSER SOURCE...

Each SOURCE gets a namespace of its own, and its includes go to the top. `programs` then maps each
one's name to its FUNCTION, and CHOOSER follows, which is the code that picks one of them.
"""

import re
import sys
from pathlib import Path

HEAD = re.compile(r"^#(?:include|define ASIO_).*", re.M)
# In a namespace, main() no longer returns 0 by itself.
END_OF_MAIN = re.compile(r"(^int main\(\) {$.*?^)}", re.M | re.S)

output, function, chooser, *sources = sys.argv[1:]
texts = {path: Path(path).read_text(encoding="utf-8") for path in [*sources, chooser]}
heads = ["#include <map>", "#include <string>", *HEAD.findall("".join(texts.values()))]
outer = function.rpartition("::")[0]


def body(path):
    text = END_OF_MAIN.sub(r"\1return 0; }", HEAD.sub("", texts[path]))
    return f'#line 1 "{Path(path).as_posix()}"\n{text}'


lines = sorted(dict.fromkeys(heads), key=lambda line: not line.startswith("#define"))
rows = []
for source in sources:
    name = Path(source).stem
    lines += [f"namespace {name}_program {{",
              f"namespace {outer} {{ using namespace ::{outer}; }}" if outer else "",
              body(source), "}"]
    rows.append(f'{{"{name}", &{name}_program::{function}}}')
lines += [f"const std::map<std::string, decltype(&{name}_program::{function})> programs{{",
          ",\n".join(rows), "};", body(chooser)]
Path(output).write_text("\n".join(lines), encoding="utf-8")
