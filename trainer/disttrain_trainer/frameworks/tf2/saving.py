"""TensorFlow's own checkpoints and SavedModels, and other reads of the weights."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from disttrain_trainer.checkpoint.shared_files import SharedFiles
from disttrain_trainer.counting.graph_counter import GraphCounter
from disttrain_trainer.exchange.manager import Exchange
from disttrain_trainer.frameworks.patching import Patch, timed
from disttrain_trainer.protocol.phases import CHECKPOINT
from disttrain_trainer.runtime.session import current

_session = current()
_exchange, _as_checkpoint = _session.get(Exchange), timed(_session, CHECKPOINT)


def patches(is_recent: bool) -> list[Patch]:
    return [
        Patch(
            "tensorflow:train.Checkpoint._write",
            reading_weights("Checkpoint.save", _write_checkpoint),
            is_recent,
        ),
        Patch("tensorflow:train.Checkpoint.save", _as_checkpoint),
        Patch("tensorflow:train.CheckpointManager.save", _as_checkpoint),
        Patch("tensorflow:saved_model.save", reading_weights("tf.saved_model.save", _write_model)),
        Patch("tensorflow.python.saved_model.save:_AugmentedGraphView.list_children", _children, is_recent),
        Patch("tensorflow.python.distribute.values:MirroredVariable._get_cross_replica", _read),
    ]


def reading_weights(occasion: str, wrapper: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Return a wrapper that first makes the workers' weights equal, if the exchange lets them differ."""

    def around(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if _exchange.drifting:
            _exchange.before_reading_weights(occasion)
        return wrapper(original, *args, **kwargs) if wrapper else original(*args, **kwargs)

    return around


def _write_checkpoint(
    write: Callable[..., Any], checkpoint: Any, file_prefix: Any, *args: Any, **kwargs: Any
) -> Any:
    return _in_turn(
        file_prefix, os.path.dirname, functools.partial(write, checkpoint, file_prefix, *args, **kwargs)
    )


def _write_model(save: Callable[..., Any], obj: Any, export_dir: Any, *args: Any, **kwargs: Any) -> Any:
    return _in_turn(export_dir, str, functools.partial(save, obj, export_dir, *args, **kwargs))


def _in_turn(path: Any, folder_of: Callable[[str], str], write: Callable[[], Any]) -> Any:
    """Under DataParallel every worker saves to the same path, where TensorFlow's temporary files collide."""
    if not _session.plan.data_parallel or not isinstance(path, (str, os.PathLike)) or "://" in str(path):
        return _as_checkpoint(write)
    return _as_checkpoint(_session.get(SharedFiles).in_turn, folder_of(os.path.abspath(path)), write)


def _children(list_children: Callable[..., Any], view: Any, parent: Any) -> Iterator[Any]:
    """A SavedModel must hold every variable that its functions use, the step counter included.

    The objects are walked twice, so the root is visited again once all functions have been seen.
    """
    from tensorflow.python.trackable.base import TrackableReference

    yield from list_children(view, parent)
    counter = _session.get(GraphCounter).counter
    if counter and isinstance(parent, tf.types.experimental.ConcreteFunction):
        if any(used is counter.handle for used in parent.graph.external_captures):
            view.disttrain_counter = counter.variable
    elif parent is view.root and hasattr(view, "disttrain_counter"):
        yield TrackableReference("disttrain_step_counter", view.disttrain_counter)


def _read(read: Callable[..., Any], variable: Any) -> Any:
    """Every read of a mirrored variable from outside a replica comes through here."""
    if _exchange.drifts(variable):
        _exchange.before_reading_weights("a read of the weights")
    return read(variable)
