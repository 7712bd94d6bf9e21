"""Times missive beside its peers, in interleaved rounds, and says which targets are met."""

import argparse
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from . import chart, report
from .launch import COMPILE_PROGRAMS, SOURCES, Failed, Launcher
from .model import Row
from .rows import GROUPS

DOCS = SOURCES.parent / "docs"


def words(text):
    return text.lower().split(",")


def make_parser():
    listing = "\n".join(f"  {row.id:5}{row.title}" for row in GROUPS["all"])
    parser = argparse.ArgumentParser("missive-bench", description=__doc__,
                                     epilog=f"rows:\n{listing}",
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("filter", nargs="*", type=words, metavar="FILTER",
        help="rows (L1,R2), their letter (R), or a group: main (default), cores, wide, scale, all")
    add("--only", type=words, action="extend", metavar="CONTENDER",
        help="contenders (missive,raw,caf,zeromq,capnproto,grpc) or programs (missive-tcp)")
    add("--rounds", type=int, default=5, help="samples of each contender (5)")
    add("--seconds", type=float, default=0.4, help="the length of a sample (0.4)")
    add("--smoke", action="store_true", help="tiny counts: only check that everything works")
    add("--commands", action="store_true", help="print the commands instead of running them")
    add("--no-build", action="store_true", help="run the programs as they were last built")
    add("--write-docs", action="store_true", help="put the results into docs/performance.md")
    add("--server-shell", type=shlex.split, default=[], metavar="COMMAND",
        help="start servers through this, such as 'ssh HOST'; the programs' paths must match")
    add("--server-host", default="127.0.0.1", metavar="IPV4", help="the servers' address")
    return parser


def choose_rows(parser, names):
    chosen = []
    for name in names:
        rows = GROUPS.get(name) or [row for row in GROUPS["all"]
                                    if name in (row.id.lower(), row.id[0].lower())]
        if not rows:
            parser.error(f"no row or group is called '{name}'; --help lists them")
        chosen += [row for row in rows if row not in chosen]
    return chosen


def choose_entries(parser, rows, args, available):
    """Drops what was not asked for, and, by name, what cannot run here."""
    known = {name for row in GROUPS["all"] for entry in row.entries
             for name in (entry.contender, entry.program)}
    if unknown := set(args.only or []) - known:
        parser.error(f"no contender is called '{min(unknown)}'; try {', '.join(sorted(known))}")
    skipped = {}

    def can_run(row, entry):
        if args.only and not {entry.contender, entry.program} & set(args.only):
            return False
        if entry.program not in (*available, *COMPILE_PROGRAMS):
            skipped[entry.program] = "what it needs was not found when the build was set up"
        elif args.server_shell and (row.same_host or entry.program == "missive-unix"):
            skipped[f"{row.id} {entry.label}"] = "it needs both halves on one machine"
        else:
            return True
        return False

    rows = [replace(row, entries=[e for e in row.entries if can_run(row, e)]) for row in rows]
    for label, reason in skipped.items():
        print(f"Skipping {label}: {reason}.", file=sys.stderr)
    return [row for row in rows if row.entries] or parser.error("that leaves nothing to run")


def build(launcher, rows):
    """Only what these rows need, so that one row is quick to time after a change to a header."""
    programs = {entry.program for row in rows for entry in row.entries} - set(COMPILE_PROGRAMS)
    targets = [f"bench-{program}" for program in sorted(programs | {"cache-line"})]
    command = ["meson", "compile", "-C", launcher.build.parent, *targets]
    if subprocess.run(command, stdout=sys.stderr).returncode != 0:
        sys.exit("The benchmarks did not build.")


def show_progress(line):
    if sys.stderr.isatty():
        print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)


def run_row(launcher, row: Row, rounds, failures):
    """Each round starts with another contender, so that none always follows the same one."""
    samples = {entry.label: [] for entry in row.entries}
    for turn in range(rounds):
        first = turn % len(row.entries)
        for entry in row.entries[first:] + row.entries[:first]:
            if entry.label not in samples:
                continue
            show_progress(f"    round {turn + 1} of {rounds}: {entry.label}")
            try:
                samples[entry.label].append(launcher.sample(row, entry))
            except Failed as failure:
                failures.append(f"{row.id} {entry.label} FAILED: {failure}")
                del samples[entry.label]
    show_progress("")
    return samples


def probe_cache_line(launcher):
    if len(os.sched_getaffinity(0)) < 2:
        return []
    sample = launcher.run([str(launcher.build / "bench-cache-line"), "bounce", "--seconds=0.02"], 0)
    return [sample["seconds"] / sample["count"]]


def foreign_cpu_seconds():
    """What the machine has spent in user mode so far, apart from this run's own processes."""
    user, niced = Path("/proc/stat").read_text().split()[1:3]
    ours = os.times()
    return (int(user) + int(niced)) / os.sysconf("SC_CLK_TCK") - ours.user - ours.children_user


def describe_hardware(compiler):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    version = subprocess.check_output([*compiler, "--version"], text=True).splitlines()[0]
    kernel = platform.release().split("-")[0]
    return (f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
            f"Linux {kernel}, {version}")


def write_docs(results, conditions, picture):
    page = DOCS / "performance.md"
    command = shlex.join(["./dev", "bench", *sys.argv[1:]])
    block = f"\n`{command}` on {conditions}\n\n![missive beside its peers](performance.svg)\n\n"
    block += report.markdown(results)
    marked = re.compile(r"(<!-- results -->\n).*(<!-- end of results -->)", re.DOTALL)
    page.write_text(marked.sub(lambda marks: f"{marks[1]}{block}\n{marks[2]}", page.read_text()))
    (DOCS / "performance.svg").write_text(picture)


def publish(launcher, results, probes, disturbed, args):
    hardware = describe_hardware(launcher.compiler)
    conditions = f"{hardware}. Rounds: {args.rounds}."
    if probes:
        conditions += (f" A cache line's round trip between two cores took"
                       f" {report.duration(min(probes))} to {report.duration(max(probes))}.")
    if disturbed:
        conditions += f" Other programs were busy during {', '.join(disturbed)}."
    picture = chart.svg(results, hardware)
    (launcher.build / "results.json").write_text(report.as_json(results, conditions))
    (launcher.build / "results.svg").write_text(picture)
    print(f"\n{report.text(results)}\n\n{conditions}\nWrote {launcher.build}/results.{{json,svg}}")
    if args.write_docs:
        write_docs(results, conditions, picture)


def print_commands(launcher, rows):
    for row in rows:
        for entry in row.entries:
            command = shlex.join(launcher.command(row, entry))
            halves = [" --serve", " --connect=ADDRESS"] if row.pairs else [""]
            print(f"# {row.id} {entry.label}", *(command + half for half in halves), sep="\n")


def main(build_directory, compiler, available):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinds, ending every process
    parser = make_parser()
    args = parser.parse_intermixed_args()
    if args.rounds < 1 or args.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    if args.smoke and args.write_docs:
        parser.error("--smoke gives no figures for --write-docs")
    if args.smoke:
        args.rounds, args.seconds = 1, 0.005
    rows = choose_rows(parser, sum(args.filter, []) or ["all" if args.smoke else "main"])
    rows = choose_entries(parser, rows, args, available)
    launcher = Launcher(Path(build_directory), compiler, args.seconds, args.smoke,
                        args.server_shell, args.server_host)
    if not args.no_build:
        build(launcher, rows)
    if args.commands:
        print_commands(launcher, rows)
        return 0

    results, probes, disturbed, failures = [], [], [], []
    for place, row in enumerate(rows, 1):
        probe = [] if args.smoke else probe_cache_line(launcher)
        probes += probe
        note = "".join(f" (cache line: {report.duration(each)})" for each in probe)
        print(f"[{place}/{len(rows)}] {row.id} {row.title}{note}", file=sys.stderr)
        start, foreign = time.monotonic(), foreign_cpu_seconds()
        results.append((row, run_row(launcher, row, args.rounds, failures)))
        if foreign_cpu_seconds() - foreign > 0.1 + (time.monotonic() - start) / 5:
            disturbed.append(row.id)
    if not args.smoke:
        publish(launcher, results, probes, disturbed, args)
    print("\n".join(failures) or "Every checksum is right.")
    return 1 if failures else 0
