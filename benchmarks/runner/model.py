"""The vocabulary of the harness: samples, metrics, entries, targets and rows."""

from dataclasses import dataclass, field
from statistics import median
from typing import Callable

# A sample is the dict of figures from one run of one entry. A row's samples are kept by label,
# one for each round.
Sample = dict[str, float]
Samples = dict[str, list[Sample]]


@dataclass(frozen=True)
class Metric:
    unit: str
    of: Callable[[Sample], float]
    more_is_better: bool = False

    def median(self, samples: list[Sample]) -> float:
        return median(map(self.of, samples))

    def spread(self, samples: list[Sample]) -> float:
        """Half the range of the rounds, as a share of their median."""
        values = [self.of(sample) for sample in samples]
        return (max(values) - min(values)) / 2 / (median(values) or 1)

    def advantage(self, ours: list[Sample], theirs: list[Sample], pick=None) -> float:
        """How many times better `ours` is. Rounds are compared in pairs, which cancels drift."""
        larger, smaller = (ours, theirs) if self.more_is_better else (theirs, ours)
        return (pick or median)(self.of(a) / (self.of(b) or 1e-12) for a, b in zip(larger, smaller))


@dataclass(frozen=True)
class Entry:
    """One contender's way of doing a row. Its options add to those of the row."""

    label: str
    program: str
    workload: str
    options: dict = field(default_factory=dict)
    charted: bool = True

    @property
    def contender(self) -> str:
        return self.program.split("-")[0]


@dataclass(frozen=True)
class Target:
    """`at_least` so many times better than a peer, or `at_most` so many times its cost.

    Without a peer, `at_most` is a plain limit. Without a metric, the row's own applies.
    The median round is judged, or with `in_every_round` the worst.
    """

    label: str
    peer: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    metric: Metric | None = None
    in_every_round: bool = False

    def figure(self, metric: Metric, samples: Samples) -> float | None:
        ours, theirs = samples.get(self.label), samples.get(self.peer)
        if not ours or (self.peer and not theirs):
            return None
        pick = median if not self.in_every_round else min if self.at_least else max
        if not self.peer:
            return pick(map(metric.of, ours))
        return metric.advantage(*((ours, theirs) if self.at_least else (theirs, ours)), pick)

    def is_met(self, figure: float) -> bool:
        return figure >= self.at_least if self.at_least else figure <= self.at_most


@dataclass(frozen=True)
class Row:
    id: str
    title: str
    metric: Metric
    entries: list[Entry]
    options: dict = field(default_factory=dict)
    peer: str | None = None  # the label that the other entries are compared with
    targets: list[Target] = field(default_factory=list)
    memory: Metric | None = None  # by default, the peak of all processes
    pairs: int = 0  # of client and server processes; none within one process
    same_host: bool = False
    charted: bool = False
