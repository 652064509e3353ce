"""A report as the rules read it: each training process's mean step, and what shortening it would bring.

In a synchronous job every process has the same step time, and the one that is busy longest sets it. So time
saved counts only as far as it shortens the longest, which is what points at a culprit and not at its peers.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median_low

from disttrain.spec.report import Finding, ReplicaReport, Report
from disttrain.spec.signals import PHASES, Rank, Signals

MIN_STEPS = 5
NOTABLE = 0.1
"""The share of time below which a loss is not worth a finding."""
FRAMEWORK_SECONDS = 0.002
"""What a step may spend on input, and again in Python, with a batch ready and no code of the user's."""
_MAX_LOSS = 0.999
_SHARED = ("exchange", "wait")


@dataclass(frozen=True)
class Trainer:
    replica: str
    steps: int
    phases: Mapping[str, float]
    """Seconds a step."""
    signals: Signals
    rank: int | None = None
    """Its place in a pod that has several processes."""

    @property
    def label(self) -> str:
        return self.replica if self.rank is None else f"process {self.rank} of {self.replica}"

    @property
    def step(self) -> float:
        return sum(self.phases.values())

    @property
    def busy(self) -> float:
        """The part of a step that it would take alone."""
        return self.step - self.seconds(*_SHARED)

    def seconds(self, *phases: str) -> float:
        return sum(self.phases[each] for each in phases)


Cut = Callable[[Trainer], float]
"""The seconds that a fix takes out of a trainer's step."""


class Job:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.signals = {each.name: each.signals for each in report.replicas if each.signals}
        self.trainers = [each for replica in report.replicas for each in _trainers(replica)]
        """Only those with enough steps to judge."""

    @property
    def ranks(self) -> list[tuple[str, Rank]]:
        """The processes that have taken a step, with their replicas."""
        stepped = (each for each in self.report.replicas if each.steps and each.role != "evaluator")
        return [(each.name, rank) for each in stepped if each.signals for rank in each.signals.ranks]

    @cached_property
    def step(self) -> float:
        return fmean(each.step for each in self.trainers)

    @cached_property
    def exchange(self) -> float:
        """Seconds a step in the exchange itself, without waiting for peers."""
        if self.report.synchronous:
            return min(each.seconds(*_SHARED) for each in self.trainers)
        return fmean(each.seconds(*_SHARED) for each in self.trainers)

    @property
    def exchange_share(self) -> float:
        return self.exchange / self.step if self.trainers else 0

    def typical(self, value: Callable[[Trainer], float]) -> float:
        return median_low(map(value, self.trainers))

    def loss(self, cut: Cut) -> float:
        """The share of the job's time that would go if each trainer's own work were `cut` shorter."""
        if not self.trainers:
            return 0
        left = [each.busy - min(max(cut(each), 0), _MAX_LOSS * each.busy) for each in self.trainers]
        if self.report.synchronous:
            return (max(each.busy for each in self.trainers) - max(left)) / self.step
        rate = sum(1 / each.step for each in self.trainers)
        steps = (each.seconds(*_SHARED) + busy for each, busy in zip(self.trainers, left, strict=True))
        return 1 - rate / sum(1 / each for each in steps)

    def worst(self, cut: Cut) -> tuple[Trainer, str | None]:
        """The trainer with the most to gain, and its replica's name if most of the others are far behind."""
        worst = max(self.trainers, key=cut)
        return worst, worst.replica if self.typical(cut) < cut(worst) / 2 else None


def finding(
    code: str,
    evidence: str,
    fix: str,
    *,
    loss: float | None,
    saved: float | None,
    replica: str | None = None,
    exchange: str | None = None,
) -> Finding:
    """`saved` is the share of the job's time that the fix should win back."""
    return Finding(
        code=code,
        evidence=evidence,
        fix=fix,
        replica=replica,
        loss=None if loss is None else round(min(loss, 1), 3),
        gain=None if saved is None else round(1 / (1 - min(saved, _MAX_LOSS)), 2),
        exchange=exchange,
    )


def _trainers(replica: ReplicaReport) -> Iterator[Trainer]:
    steps, budget = replica.budget_steps or 0, replica.budget or {}
    if steps < MIN_STEPS or not any(budget.values()):
        return
    signals = replica.signals or Signals()
    first = Trainer(replica.name, steps, {each: budget.get(each, 0) / steps for each in PHASES}, signals)
    exchanges = [each.exchange for each in signals.ranks if each.exchange is not None]
    if not first.busy or len(signals.ranks) < 2 or len(exchanges) < len(signals.ranks):
        yield first
        return
    # The budget is the first process's. Of the others only the exchange is known, and so how busy they are.
    for rank, seconds in enumerate(exchanges):
        shared = min(seconds / steps, _MAX_LOSS * first.step)
        phases = {name: each * (first.step - shared) / first.busy for name, each in first.phases.items()}
        yield replace(first, phases=phases | {"exchange": shared, "wait": 0}, rank=rank)
