"""A project outside the checkout gets missive through pkg-config, CMake or a Meson subproject.

Each case builds a client and server with the project files that docs/installing.md shows.
"""

import functools
import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from harness import CXX, ROOT, check, expect, named, run
from calculator import SOURCE, talks_to_itself

SCRATCH = tempfile.TemporaryDirectory(prefix="missive-")
MANUAL = (ROOT / "docs/installing.md").read_text()

# The build systems must bring the standard themselves.
os.environ["CXX"] = shlex.join(word for word in CXX if not word.startswith("-std="))


def from_manual(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.S)[1]


@functools.cache
def repository():
    """The working tree as a commit, since archives and clones hold only what is committed."""
    copy = Path(SCRATCH.name, "missive")
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".cache", "build", "build-*"))
    for command in ("init -b main", "add .", "commit --no-gpg-sign --no-verify -m Snapshot"):
        run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *command.split(),
            cwd=copy)
    return copy


@functools.cache
def installation():
    """Installed from a release archive and then moved, with the sources deleted."""
    run("meson", "setup", "dist", repository(), "-Dtests=disabled")
    run("meson", "dist", "-C", "dist", "--no-tests", "--formats=gztar")
    shutil.unpack_archive(*Path("dist/meson-dist").glob("*.tar.gz"), "unpacked")
    run("meson", "setup", "release", *Path("unpacked").iterdir(), "-Dtests=disabled",
        f"--prefix={Path('prefix').resolve()}")
    run("meson", "install", "-C", "release")
    shutil.rmtree("unpacked")
    return Path(shutil.move("prefix", Path(SCRATCH.name, "moved")))


def pkg_config_finds_an_installation():
    search = {**os.environ, "PKG_CONFIG_PATH": str(installation() / "share/pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "missive", env=search))
    folders = [Path(flag[2:]).resolve() for flag in flags if flag.startswith("-I")]
    expect((installation() / "include").resolve() in folders, f"the flags are {flags}")
    run(*CXX, shutil.copy(SOURCE, "main.cpp"), "-o", "app", *flags)
    talks_to_itself("./app")


def cmake_finds_an_installation():
    shutil.copy(SOURCE, "main.cpp")
    Path("CMakeLists.txt").write_text(from_manual("cmake") + """
add_executable(quick main.cpp)
target_link_libraries(quick PRIVATE missive::compiled)
""")
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={installation()}")
    run("cmake", "--build", "build")
    talks_to_itself("build/app")
    talks_to_itself("build/quick")


def a_meson_subproject_is_cloned_and_builds_none_of_our_tests():
    shutil.copy(SOURCE, "main.cpp")
    Path("meson.build").write_text(from_manual("meson") + """
executable('quick', 'main.cpp', dependencies: dependency('missive-compiled'))
""")
    Path("subprojects").mkdir()
    Path("subprojects/missive.wrap").write_text(
        re.sub("url = .*", f"url = {repository().as_uri()}", from_manual("ini")))
    run("meson", "setup", "build", "--force-fallback-for=missive")
    targets = [target["name"] for target in json.loads(run("meson", "introspect", "build", "--targets"))
               if target["build_by_default"]]
    expect(targets == ["app", "quick"], f"the targets are {targets}")
    expect(json.loads(run("meson", "introspect", "build", "--tests")) == [], "it has tests")
    run("meson", "compile", "-C", "build")
    talks_to_itself("build/app")
    talks_to_itself("build/quick")


with SCRATCH:
    check(named(pkg_config_finds_an_installation, cmake_finds_an_installation,
                a_meson_subproject_is_cloned_and_builds_none_of_our_tests))
