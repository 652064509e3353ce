"""Turns the optimizer updates that a script makes, as they run, into one record a step."""

from __future__ import annotations

import time
from typing import NamedTuple

from disttrain_trainer import recorder

LOOP = "loop"


class Call:
    """Gathers all that is reported while it is open, on every device, into one record."""

    __slots__ = ("_examples", "_leader", "_started", "_steps", "source")

    def __init__(self, source: str) -> None:
        self.source = source
        self._leader: int | None = None
        self._steps = 0
        self._examples: int | None = 0

    def __enter__(self) -> None:
        self._started = time.perf_counter()
        _open.append(self)

    def __exit__(self, *exception: object) -> None:
        _open.remove(self)
        if self.source != LOOP:
            recorder.record(self.source, self._started, self._steps, self._examples)
        elif self._leader is not None:
            _rounds.add(self._leader, self._started, self._steps, self._examples)

    def add(self, leader: int, steps: int, examples: int | None) -> None:
        if self._leader is None or self._leader == leader:
            self._leader = leader
            self._steps += steps
            self._examples = None if self._examples is None or examples is None else self._examples + examples


def current() -> Call | None:
    return _open[-1] if _open else None


def fitting() -> bool:
    """Whether a Keras train function is running."""
    return bool(_open) and _open[-1].source != LOOP


def report(leader: int, started: float | None, steps: int, examples: int | None) -> None:
    """Take note of steps that the optimizer with id `leader` has just made."""
    if _open:
        _open[-1].add(leader, steps, examples)
    elif not recorder.covered():
        _rounds.add(leader, started, steps, examples)


def pass_without_update() -> None:
    """Gradients were taken with no update, as in accumulation: the next step's examples are unknown."""
    _rounds.unseen_examples = True


class _Update(NamedTuple):
    leader: int
    examples: int | None


class _Rounds:
    """Optimizers that take turns, as a GAN's do, share a step: the next starts when one comes again."""

    def __init__(self) -> None:
        self._round: list[int] = []
        self._previous_round: list[int] = []
        self._newcomers: list[_Update] = []
        self.unseen_examples = False

    def add(self, leader: int, started: float | None, steps: int, examples: int | None) -> None:
        if self.unseen_examples:
            examples, self.unseen_examples = None, False
        if self._round and leader not in self._round and steps == 1:
            self._round.append(leader)
            if leader not in self._previous_round:
                self._newcomers.append(_Update(leader, examples))
            return
        # A new optimizer that comes round before the old ones did not join them: it replaced them.
        while self._newcomers:
            newcomer = self._newcomers.pop()
            if newcomer.leader == leader:
                recorder.record(LOOP, None, 1, newcomer.examples)
        self._previous_round, self._round = self._round, [leader]
        recorder.record(LOOP, started, steps, examples)


_open: list[Call] = []
_rounds = _Rounds()
