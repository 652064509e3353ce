"""Explicit counting and timing, for any framework. Without a supervisor it does nothing."""

from __future__ import annotations

import operator
import time
from collections.abc import Iterator
from contextlib import contextmanager

from disttrain_trainer import recorder
from disttrain_trainer.budget import account  # noqa: F401  (it reports the clock from here on)
from disttrain_trainer.budget.clock import PHASES, UNKNOWN, clock


@contextmanager
def step(examples: int | None = None, steps: int = 1) -> Iterator[None]:
    """Count the enclosed block as `steps` training steps that took `examples` examples in this process.

    A block that raises is not counted. Probes count nothing inside it. Its time is `unknown` in the budget,
    apart from what a probe or a `phase` claims.
    """
    steps = _count("steps", steps, least=1)
    if examples is not None:
        examples = _count("examples", examples, least=0)
    started = time.perf_counter()
    with recorder.covering, _Timed(UNKNOWN):
        yield
    recorder.record("api", started, steps, examples)


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Give the enclosed block's time to a phase of the budget, such as "input", whatever probes see."""
    if name not in PHASES:
        raise ValueError(f"phase() takes one of {', '.join(PHASES)}, not {name!r}")
    with _Timed(clock.declared(name)):
        yield


class _Timed:
    def __init__(self, rank: int) -> None:
        self._rank = rank

    def __enter__(self) -> None:
        self._entered = clock.enter(self._rank)

    def __exit__(self, *exception: object) -> None:
        if self._entered:
            clock.leave(self._rank)


def _count(name: str, value: int, least: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"step({name}=...) takes a whole number, such as len(batch), not {value!r}") from None
    if count < least:
        raise ValueError(f"step({name}=...) must be at least {least}, not {count}")
    return count
