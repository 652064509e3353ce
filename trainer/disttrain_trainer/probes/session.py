"""Counts the steps of TF1 sessions, and so of MonitoredTrainingSession, Estimator and tensor2tensor.

Each distinct run is looked up in the graph once; after that a step costs a dictionary lookup and a record.
The script's results are what they would be without the probe.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from disttrain_trainer import budget, recorder, versions
from disttrain_trainer.budget import sessions
from disttrain_trainer.probes.session_graph import Batch, step_batch


def attach(tensorflow: Any) -> None:
    # The probes for TensorFlow 2 warn of its versions.
    if versions.parse(tensorflow.__version__) < (2, 0):
        versions.known("TensorFlow", tensorflow.__version__, "1.15", "2.22", "its steps may be miscounted")
    # Session and InteractiveSession share this method, which sees fetches after they have been flattened.
    base = tensorflow.compat.v1.Session.__base__
    do_run = base._do_run
    run_step = sessions.Steps(do_run) if budget.enabled() else do_run
    runs = _Runs()

    @functools.wraps(do_run)
    def counted(
        session: Any, handle: Any, targets: Any, fetches: Any, feeds: Any, *rest: Any, **named: Any
    ) -> Any:
        # A handle means one piece of a partial run.
        batch = None if handle or recorder.covered() else runs.batch(session, targets, fetches, feeds)
        if batch is None:
            return do_run(session, handle, targets, fetches, feeds, *rest, **named)
        started = time.perf_counter()
        if batch.tensor is None:
            results = run_step(session, handle, targets, fetches, feeds, *rest, **named)
            examples = _common_length(feeds.values()) if batch.fed else batch.size
        else:
            *results, extra = run_step(
                session, handle, targets, [*fetches, batch.tensor], feeds, *rest, **named
            )
            examples = len(extra)
        recorder.record("session", started, examples=examples)
        return results

    base._do_run = counted


class _Runs:
    """Remembers, for as long as a session lives, which of its runs are steps."""

    def __init__(self) -> None:
        self._sessions: WeakKeyDictionary[Any, dict[tuple[int, ...], Batch | None]] = WeakKeyDictionary()

    def batch(self, session: Any, targets: Any, fetches: Any, feeds: Any) -> Batch | None:
        # TensorFlow 2 keys feeds by a reference to the tensor.
        fed = [key.deref() if hasattr(key, "deref") else key for key in feeds]
        # The session keeps its graph alive, and the graph these objects, so their ids are not reused.
        run = (*map(id, targets), *map(id, fetches), 0, *map(id, fed))
        try:
            return self._sessions[session][run]
        except KeyError:
            pass
        batch = None
        with recorder.guard("Looking for the training step in the graph"):
            names = {tensor.name for tensor in fed}
            operations = [*targets, *(tensor.op for tensor in fetches if tensor.name not in names)]
            batch = step_batch(session.graph, operations, names)
        self._sessions.setdefault(session, {})[run] = batch
        return batch


def _common_length(arrays: Iterable[Any]) -> int | None:
    """The batch size, if all that was fed agrees on it. Scalars, such as a learning rate, have no say."""
    lengths = {len(array) for array in arrays if array.ndim}
    return lengths.pop() if len(lengths) == 1 else None
