"""Counts `fit` and `train_on_batch` in Keras 3 and tf-keras, whatever the model's `train_step` does.

Inside a model's train function, each `strategy.run` is one step and its argument is the batch. No callback is
added, so no log is fetched from a device on DistTrain's account.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf

from disttrain_trainer import recorder
from disttrain_trainer.probes import calls, patching, rows, tally

_NO_OPTIMIZER = 0
_in_step = False


def attach(tensorflow: ModuleType) -> None:
    patching.wrap(tf.distribute.Strategy, "run", _run)


def watch_keras(keras: ModuleType, source: str) -> None:
    """Count the train functions of one Keras package, under the name `source`."""

    def train(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if recorder.covered():
            return function(*args, **kwargs)
        with calls.Call(source), recorder.covering:
            return function(*args, **kwargs)

    def make_train_function(make: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
        before = model.train_function
        make(model, *args, **kwargs)
        if model.train_function is not before:
            model.train_function = patching.wrapped(model.train_function, train)
        return model.train_function

    patching.wrap(keras.Model, "make_train_function", make_train_function)


def _run(run: Callable[..., Any], strategy: Any, fn: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    global _in_step
    if _in_step or not calls.fitting():
        return run(strategy, fn, args, *more, **options)
    _in_step = True
    try:
        result = run(strategy, fn, args, *more, **options)
    finally:
        _in_step = False
    with recorder.guard("Counting a step of fit"):
        for replica, batch in enumerate(rows.by_replica(strategy, args)):
            tally.add(_NO_OPTIMIZER, int(replica == 0), rows.of_batch(batch))
    return result
