"""Gives every moment of the training thread to exactly one activity, so the sums add up to wall time.

Activities nest, and the highest that is open has the time: a checkpoint in a callback is a checkpoint. What
the script declares beats all that probes see. Other threads, such as a data loader's, are ignored, apart
from tf.distribute's replica threads, which take turns while the training thread waits.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from disttrain_trainer import recorder

PHASES = ("input", "compute", "exchange", "host", "tracing", "checkpoint", "evaluation", "unknown")

# (name, the phase that it is reported as), lowest first.
_ACTIVITIES = (
    ("host", "host"),
    ("unknown", "unknown"),
    ("compute", "compute"),
    ("graph", "compute"),
    ("opaque graph", "unknown"),
    ("first call", "tracing"),
    ("session", "unknown"),
    ("callbacks", "host"),
    ("device", "compute"),
    ("input", "input"),
    ("exchange", "exchange"),
    ("tracing", "tracing"),
    ("evaluation", "evaluation"),
    ("checkpoint", "checkpoint"),
)
NAMES, PHASE_OF = zip(*_ACTIVITIES)
COUNT = len(_ACTIVITIES)
HOST, UNKNOWN, COMPUTE, GRAPH, OPAQUE_GRAPH, FIRST_CALL, SESSION = range(7)
CALLBACKS, DEVICE, INPUT, EXCHANGE, TRACING, EVALUATION, CHECKPOINT = range(7, COUNT)
COMPILED = (GRAPH, OPAQUE_GRAPH, FIRST_CALL, SESSION)


class Clock:
    """A rank is an activity, plus COUNT for each level of declaration around it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.seconds = [0.0] * COUNT
        self.rank = HOST
        self.since = monotonic()
        self.show: Callable[[float, int], None] | None = None
        self._open = [HOST]
        self._thread = threading.get_ident()

    def enter(self, rank: int) -> bool:
        """Open an activity. False, and nothing to `leave`, if this thread is not the one being timed."""
        if threading.get_ident() != self._thread and not hasattr(threading.current_thread(), "replica_id"):
            return False
        self._open.append(rank)
        if rank > self.rank:
            self._switch(rank)
        return True

    def leave(self, rank: int) -> None:
        # The clock may have been handed to another thread meanwhile.
        if rank in self._open:
            self._open.remove(rank)
        if rank == self.rank:
            self._switch(max(self._open) if self._open else HOST)
            if rank % COUNT == CHECKPOINT and sys.exc_info()[0] is None:
                recorder.saved()

    def declared(self, phase: str) -> int:
        """The rank at which the script's own word for what it is doing beats everything that is open."""
        return (self.rank // COUNT + 1) * COUNT + NAMES.index(phase)

    def read(self) -> list[float]:
        """Return the seconds of each activity up to now."""
        self._switch(self.rank)
        return self.seconds[:]

    def follow_this_thread(self, earlier: list[float]) -> None:
        """Time the caller from now on, if it is another thread. What it did since `earlier` is not known."""
        if threading.get_ident() == self._thread or hasattr(threading.current_thread(), "replica_id"):
            return
        missed = sum(self.read()) - sum(earlier)
        self.seconds, self.rank, self._open = earlier[:], HOST, [HOST]
        self.seconds[UNKNOWN] += missed
        self._thread = threading.get_ident()

    def _switch(self, rank: int) -> None:
        now = monotonic()
        self.seconds[self.rank % COUNT] += now - self.since
        self.rank, self.since = rank, now
        if self.show is not None:
            self.show(now, rank % COUNT)


clock = Clock()
os.register_at_fork(after_in_child=clock.reset)


def timed(activity: int) -> Callable[..., Any]:
    """Return what `patching.wrap` needs to give a method's time to `activity`."""

    def around(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not clock.enter(activity):
            return original(*args, **kwargs)
        try:
            return original(*args, **kwargs)
        finally:
            clock.leave(activity)

    return around
