"""Turns samples into tables, as plain text or Markdown, and into JSON."""

import json
from dataclasses import dataclass
from statistics import median

from .model import Row, Sample, Samples
from .rows import CPU, PEAK_MEMORY

FIGURE_COLUMNS = ["", "Contender", "Median", "±", "Against peer", "p50", "p99", "p99.9",
                  "CPU/message", "Memory"]
TARGET_COLUMNS = ["", "Contender", "Must reach", "Measured", "Verdict"]

Results = list[tuple[Row, Sample, Samples]]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{float(f'{value:.3g}'):g}"


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds * 1e9)} ns"


def percentile(name: str, rounds: list[Sample]) -> str:
    values = [sample[name] for sample in rounds if name in sample]
    return duration(median(values)) if values else ""


def figure_lines(row: Row, samples: Samples):
    memory, theirs = row.memory or PEAK_MEMORY, samples.get(row.peer)
    for label, ours in samples.items():
        ratio = f"{number(row.metric.advantage(ours, theirs))}×" if theirs else ""
        yield [row.id, label, f"{number(row.metric.median(ours))} {row.metric.unit}",
               f"{row.metric.spread(ours):.0%}", "the peer" if label == row.peer else ratio,
               *(percentile(name, ours) for name in ("p50", "p99", "p999")),
               duration(CPU.median(ours) / 1e6), f"{number(memory.median(ours))} {memory.unit}"]


@dataclass
class Verdict:
    row: str
    contender: str
    target: str
    measured: str
    met: bool


def verdicts(results: Results):
    """One for each target whose contenders have all run."""
    for row, samples in results:
        for target in row.targets:
            metric = target.metric or row.metric
            if (figure := target.figure(metric, samples)) is None:
                continue
            unit = "×" if target.peer else f" {metric.unit}"
            if target.at_least:
                wanted = f"{target.at_least}× as fast as {target.peer}"
            else:
                cost = "CPU" if metric is CPU else "time"
                wanted = f"at most {target.at_most}{unit}"
                wanted += f" the {cost} of {target.peer}" if target.peer else ""
            wanted += " in every round" if target.in_every_round else ""
            yield Verdict(row.id, target.label, wanted, number(figure) + unit,
                          target.is_met(figure))


def target_lines(results: Results):
    return [[v.row, v.contender, v.target, v.measured, "met" if v.met else "MISSED"]
            for v in verdicts(results)]


def aligned(lines: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def text(results: Results) -> str:
    figures = iter(aligned([FIGURE_COLUMNS[1:],
                            *(line[1:] for each in results for line in figure_lines(*each))]))
    lines = ["    " + next(figures)]
    for row, samples in results:
        lines += [f"{row.id:4}{row.title}", *("    " + next(figures) for _ in samples)]
    if targets := target_lines(results):
        lines += ["", *aligned([TARGET_COLUMNS, *targets])]
    return "\n".join(lines)


def markdown(results: Results) -> str:
    def table(columns, lines):
        rows = [columns, ["---"] * len(columns), *lines]
        return "".join(f"| {' | '.join(cells)} |\n".replace("<", "\\<") for cells in rows)

    figures = []
    for row, samples in results:
        figures.append([f"**{row.id}**", f"**{row.title}**", *[""] * (len(FIGURE_COLUMNS) - 2)])
        figures += [["", *line[1:]] for line in figure_lines(row, samples)]
    return table(TARGET_COLUMNS, target_lines(results)) + "\n" + table(FIGURE_COLUMNS, figures)


def as_json(results: Results, conditions: str) -> str:
    rows = [{"id": row.id, "title": row.title, "unit": row.metric.unit,
             "contenders": {label: {"median": row.metric.median(rounds), "rounds": rounds}
                            for label, rounds in samples.items()}} for row, samples in results]
    targets = [vars(verdict) for verdict in verdicts(results)]
    return json.dumps({"conditions": conditions, "rows": rows, "targets": targets}, indent=1)
