"""Compares contenders on a machine whose speed drifts.

They take turns in short blocks, in a fresh order every round, and are compared only within a round. Results
are medians, with an interval that assumes nothing about the shape of the noise. Runs on Python 3.7.
"""

from __future__ import annotations

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    """A median and its 95% confidence interval."""

    median: float
    low: float
    high: float

    def text(self, style: str) -> str:
        return f"{self.median:{style}} ({self.low:{style}} to {self.high:{style}})"


def take_turns(blocks: Mapping[str, Callable[[], float]], seconds: float) -> dict[str, list[float]]:
    """Run rounds for `seconds`, and at least the six that an interval needs. Return each block's results."""
    shuffler = random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in blocks}
    deadline = time.monotonic() + seconds
    rounds = 0
    while rounds < 6 or time.monotonic() < deadline:
        for name in shuffler.sample(list(blocks), len(blocks)):
            samples[name].append(blocks[name]())
        rounds += 1
    return samples


def difference(these: Sequence[float], those: Sequence[float]) -> Estimate:
    return estimate([this - that for this, that in zip(these, those)])  # noqa: B905


def ratio(these: Sequence[float], those: Sequence[float]) -> Estimate:
    return estimate([this / that for this, that in zip(these, those)])  # noqa: B905


def estimate(values: Sequence[float]) -> Estimate:
    """The interval is the sign test's: as many values are left out at each end as chance allows."""
    ordered = sorted(values)
    count = len(ordered)
    left_out, ways, tail = -1, 1, 1
    while 40 * tail <= 2**count:
        left_out += 1
        ways = ways * (count - left_out) // (left_out + 1)
        tail += ways
    if left_out < 0:
        return Estimate(statistics.median(ordered), -math.inf, math.inf)
    return Estimate(statistics.median(ordered), ordered[left_out], ordered[-1 - left_out])
