"""Measures a row in pairs of runs, and sums them up.

A machine's speed can change threefold between seconds, as virtual cores move. The two runs of a
pair are neighbours in time, so their ratio is far steadier than either figure.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import TypeVar

from .contenders import Contender, Figures, Quiesce, Workload
from .host import Host

TRIAL_ROUNDS = 3

Candidate = TypeVar("Candidate")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Metric:
    unit: str
    higher_is_better: bool
    value: Callable[[Figures, Workload], float]


LATENCY = Metric("us", False, lambda figures, _: figures.mean_us)
RATE = Metric("M/s", True, lambda figures, _: figures.ops_per_s / 1e6)
BANDWIDTH = Metric("MiB/s", True, lambda figures, load: figures.ops_per_s * load.size_bytes / 2**20)


@dataclass(frozen=True)
class Comparison:
    baseline_label: str
    subject_median: float
    baseline_median: float
    ratio: float
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Goal:
    ratio: float
    is_floor: bool

    def is_met_by(self, ratio: float) -> bool:
        return ratio >= self.ratio if self.is_floor else ratio <= self.ratio

    def holds(self, result: Comparison) -> bool:
        """Noise decides a near tie, so a goal from 0.9 to 1.1 holds if the interval meets it."""
        ends = result.interval if result.interval and 0.9 <= self.ratio <= 1.1 else ()
        return any(self.is_met_by(ratio) for ratio in (result.ratio, *ends))


def at_least(ratio: float) -> Goal:
    return Goal(ratio, is_floor=True)


def at_most(ratio: float) -> Goal:
    return Goal(ratio, is_floor=False)


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    metric: Metric
    # Settings of one baseline. Trial runs pick the best, which differs between machines.
    baselines: Sequence[Contender]
    subject: Contender = field(default_factory=Quiesce)
    goal: Goal | None = None


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """Gives an interval that holds the true median at least 95% of the time, or None below six.

    Whatever the distribution, the number of samples under the median is binomial.
    """
    ordered = sorted(samples)
    count = len(ordered)
    interval = None
    outcomes_outside = 0
    for rank in range(count // 2):
        outcomes_outside += 2 * math.comb(count, rank)
        if outcomes_outside * 20 > 2**count:
            break
        interval = (ordered[rank], ordered[-1 - rank])
    return interval


def fastest(
    candidates: Sequence[Candidate], speed: Callable[[Candidate], float], rounds: int
) -> Candidate:
    """Tries all, and then the better half again, until one is left.

    The trial runs count for nothing else, so that luck in them does not enter the result.
    """
    trials: list[tuple[Candidate, list[float]]] = [(candidate, []) for candidate in candidates]
    while len(trials) > 1:
        for candidate, speeds in trials * rounds:
            speeds.append(speed(candidate))
        trials.sort(key=lambda trial: median(trial[1]), reverse=True)
        del trials[(len(trials) + 1) // 2 :]
    return trials[0][0]


def alternate(runs: Sequence[Callable[[], Result]], pairs: int) -> list[list[Result]]:
    """Makes each run in turn, and then reverses the order, so that none always goes first."""
    results: list[list[Result]] = [[] for _ in runs]
    turns = list(zip(runs, results, strict=True))
    for _ in range(pairs):
        for run, values in turns:
            values.append(run())
        turns.reverse()
    return results


def compare(host: Host, row: Row, pairs: int) -> Comparison:
    def measure(contender: Contender) -> float:
        return row.metric.value(contender.measure(host, row.workload), row.workload)

    sign = 1 if row.metric.higher_is_better else -1
    baseline = fastest(row.baselines, lambda one: sign * measure(one), min(pairs, TRIAL_ROUNDS))
    ours, theirs = alternate([partial(measure, row.subject), partial(measure, baseline)], pairs)
    return sum_up(baseline.label, ours, theirs)


def sum_up(baseline_label: str, ours: Sequence[float], theirs: Sequence[float]) -> Comparison:
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    return Comparison(
        baseline_label, median(ours), median(theirs), median(ratios), median_interval(ratios)
    )
