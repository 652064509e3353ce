"""Explicit counting, for any framework. Without a supervisor it does nothing."""

from __future__ import annotations

import operator
import time
from collections.abc import Iterator
from contextlib import contextmanager

from disttrain_trainer import recorder


@contextmanager
def step(examples: int | None = None, steps: int = 1) -> Iterator[None]:
    """Count the enclosed block as `steps` training steps that took `examples` examples in this process.

    A block that raises is not counted. Probes count nothing inside it.
    """
    steps = _count("steps", steps, least=1)
    if examples is not None:
        examples = _count("examples", examples, least=0)
    started = time.perf_counter()
    with recorder.covering:
        yield
    recorder.record("api", started, steps, examples)


def _count(name: str, value: int, least: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"step({name}=...) takes a whole number, such as len(batch), not {value!r}") from None
    if count < least:
        raise ValueError(f"step({name}=...) must be at least {least}, not {count}")
    return count
