"""Makes Keras 3's `fit`, `evaluate` and `predict` work under MultiWorkerMirroredStrategy.

Keras twice averages across workers something that cannot be averaged, and with `steps_per_execution` runs
into a fault of TensorFlow's. The repairs replace private functions, so they are made only on versions that
they were written for, and they change only what would otherwise fail.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf

from disttrain_trainer import versions
from disttrain_trainer.probes import patching

OLDEST, NEWEST = "3.10", "3.16"


def repair(keras: ModuleType) -> None:
    otherwise = "`fit` is not repaired for MultiWorkerMirroredStrategy; if it fails there, use tf-keras"
    if not versions.known("Keras", keras.__version__, OLDEST, NEWEST, otherwise):
        return
    trainer: Any = importlib.import_module("keras.src.backend.tensorflow.trainer")
    patching.wrap(keras.Model, "_maybe_symbolic_build", _build_from_local_batch)
    trainer.reduce_per_replica = patching.wrapped(trainer.reduce_per_replica, _average_whole_values)
    patching.wrap(tf.__internal__.FuncGraph, "capture_call_time_value", _capture_outside_loops)


def _spans_workers(strategy: Any) -> bool:
    collective = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    return collective and bool(strategy.extended._in_multi_worker_mode())


def _build_from_local_batch(
    build: Callable[..., None], model: Any, iterator: Any = None, data_batch: Any = None
) -> None:
    """Keras averages the first batch across workers, where it needs only its shapes."""
    strategy = model.distribute_strategy
    if iterator is None or not _spans_workers(strategy):
        build(model, iterator=iterator, data_batch=data_batch)
        return
    for *_, batches in iterator:
        build(model, data_batch=strategy.experimental_local_results(next(batches))[0])
        return


def _average_whole_values(reduce: Callable[..., Any], values: Any, strategy: Any, reduction: str) -> Any:
    """Keras averages each metric along an axis that a scalar does not have."""
    if reduction not in ("auto", "mean") or not _spans_workers(strategy):
        return reduce(values, strategy, reduction)
    return tf.nest.map_structure(lambda value: strategy.reduce("MEAN", value, axis=None), values)


def _capture_outside_loops(
    capture: Callable[..., Any], graph: Any, closure: Any, *args: Any, **kwargs: Any
) -> Any:
    """A collective's key is fed when its function is called, which a loop's body never is."""
    if getattr(closure, "__name__", None) != "_next_instance_key":
        return capture(graph, closure, *args, **kwargs)
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    with graph.as_default():
        return capture(graph, closure, *args, **kwargs)
