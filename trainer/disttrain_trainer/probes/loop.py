"""Counts custom TensorFlow 2 loops: a step is an optimizer's update, wherever it is called from.

Its examples are the rows that a Keras model took under the gradient tape. Where there is no such model, or
several inputs feed one update, they are the rows of the arguments of `strategy.run` or of the `tf.function`,
if those agree with the inputs. Failing that they are unknown. Evaluation updates nothing and is not counted.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf

from disttrain_trainer import recorder
from disttrain_trainer.probes import calls, patching, rows, tally
from disttrain_trainer.probes.rows import Rows

_MAX_MODEL_CALLS = 256


class _Step:
    """What one device has done in one graph, or eagerly, since its last update."""

    def __init__(self) -> None:
        self.open_tapes = 0
        self.in_model = False
        self.passes = 0
        self.started: float | None = None
        self.overlapping_tapes = False
        self.model_calls: list[tuple[int, Rows]] = []
        self.argument_rows: Rows = None

    def take_rows(self, graph: Any) -> Rows:
        taken = self._rows(graph) if self.passes else None
        self.passes, self.argument_rows, self.started, self.overlapping_tapes = 0, None, None, False
        self.model_calls = []
        return taken

    def _rows(self, graph: Any) -> Rows:
        """Where the evidence disagrees the rows are unknown: a wrong count is worse than none."""
        given, seen = self.argument_rows, [each for _, each in self.model_calls if each is not None]
        if not seen:
            return given
        sizes = [each for each in seen if isinstance(each, int)]
        each_model_once = self.passes == 1 and len(dict(self.model_calls)) == len(self.model_calls)
        if len(sizes) < len(seen):
            varying = next(each for each in seen if not isinstance(each, int))
            # The arguments, if they vary too, can be measured without touching the graph.
            if given is not None and not isinstance(given, int):
                return varying if each_model_once and tally.known_to_caller(graph, varying) else given
            return varying if each_model_once or self.overlapping_tapes else None
        if each_model_once and len(set(sizes)) == 1:
            return sizes[0]
        if given is not None and (not isinstance(given, int) or given in sizes or given == sum(sizes)):
            return given
        # A GAN has a tape for each side, and its noise has the full size when its last real batch has not.
        return min(sizes) if self.overlapping_tapes else None


_eager_steps: dict[int, _Step] = {}
_updating: set[int] = set()


def attach(tensorflow: ModuleType) -> None:
    tally.install()
    patching.wrap(tf.distribute.Strategy, "run", _run)
    patching.wrap(tf.GradientTape, "__enter__", _open_tape)
    patching.wrap(tf.GradientTape, "__exit__", _close_tape)
    patching.wrap(tf.compat.v1.train.Optimizer, "apply_gradients", _update)


def watch_keras(keras: ModuleType, optimizers: list[type], method: str) -> None:
    """See the models of one Keras package, and the updates that `optimizers` make through `method`."""

    def call_layer(call: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, keras.Model) and not _standing_by():
            return _call_model(call, layer, args, kwargs)
        return call(layer, *args, **kwargs)

    patching.wrap(keras.Model, "__call__", call_layer)
    for optimizer in optimizers:
        patching.wrap(optimizer, method, _update)


def _standing_by() -> bool:
    """Whether another probe has this step. A graph outlives the cover, so only `fit` takes it over."""
    if not recorder.covered():
        return False
    return calls.fitting() or bool(tf.executing_eagerly())


def _graph() -> Any:
    return None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()


def _step(replica: int | None = None) -> _Step:
    graph = _graph()
    if graph is not None and not hasattr(graph, "_disttrain_steps"):
        graph._disttrain_steps = {}
    steps = _eager_steps if graph is None else graph._disttrain_steps
    replica = rows.current_replica() if replica is None else replica
    if replica not in steps:
        steps[replica] = _Step()
        if graph is not None and graph.building_function and not tally.is_control_flow(graph):
            with recorder.guard("Measuring a function's arguments"):
                inputs = itertools.takewhile(lambda op: op.type == "Placeholder", graph.get_operations())
                steps[replica].argument_rows = rows.of_arguments([op.outputs[0] for op in inputs])
    return steps[replica]


def _run(run: Callable[..., Any], strategy: Any, fn: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    if _standing_by():
        return run(strategy, fn, args, *more, **options)
    steps = []
    with recorder.guard("Measuring the arguments of strategy.run"):
        for replica, arguments in enumerate(rows.by_replica(strategy, (args, options.get("kwargs")))):
            steps.append(_step(replica))
            steps[-1].argument_rows = rows.of_arguments(arguments)
    try:
        if not tf.executing_eagerly() or calls.current():
            return run(strategy, fn, args, *more, **options)
        with calls.Call(calls.LOOP):
            return run(strategy, fn, args, *more, **options)
    finally:
        for step in steps:
            step.argument_rows = None


def _open_tape(enter: Callable[..., Any], tape: Any) -> Any:
    result = enter(tape)
    step = _step()
    if not step.open_tapes and not _standing_by():
        step.passes += 1
        step.started = step.started or time.perf_counter()
        tally.mark_pass()
    step.overlapping_tapes = step.overlapping_tapes or step.open_tapes > 0
    step.open_tapes += 1
    return result


def _close_tape(leave: Callable[..., Any], tape: Any, *exception: Any) -> Any:
    _step().open_tapes -= 1
    return leave(tape, *exception)


def _call_model(call: Callable[..., Any], model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    step = _step()
    if step.in_model or not step.open_tapes:
        return call(model, *args, **kwargs)
    with recorder.guard("Measuring a model's input"):
        step.model_calls.append((id(model), rows.of_batch(args[:1] or kwargs)))
        # A script that never updates must not grow this without bound. What is lost makes the sum disagree.
        del step.model_calls[_MAX_MODEL_CALLS:]
    step.in_model = True
    try:
        return call(model, *args, **kwargs)
    finally:
        step.in_model = False


def _update(apply: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    replica = rows.current_replica()
    # An optimizer may wrap another, as for loss scaling.
    if _standing_by() or replica in _updating:
        return apply(optimizer, *args, **kwargs)
    _updating.add(replica)
    try:
        result = apply(optimizer, *args, **kwargs)
    finally:
        _updating.discard(replica)
    with recorder.guard("Counting an optimizer's update"):
        step = _step()
        started = step.started
        tally.add(id(optimizer), int(replica == 0), step.take_rows(_graph()), started)
    return result
