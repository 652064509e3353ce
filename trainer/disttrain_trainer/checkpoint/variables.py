"""Reads and writes one worker's own copy of the variables, with no collective.

Synchronous workers hold equal weights. So any one of them can save alone, while its peers are stuck or gone,
and a checkpoint can be resumed by any number of workers.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

_PREFIX = "variables"


def is_optimizer(thing: Any) -> bool:
    # Of the class: an attribute that a distributed variable lacks is sought in its value, with a collective.
    return all(hasattr(type(thing), name) for name in ("apply_gradients", "iterations"))


def of(thing: Any) -> list[Any]:
    """The TensorFlow variables of a model, an optimizer, a module or a variable."""
    kind = type(thing)
    if isinstance(thing, tf.Variable):
        return [thing]
    if isinstance(thing, (list, tuple)):
        parts = thing
    elif is_optimizer(thing):
        parts = thing.variables() if callable(thing.variables) else thing.variables
        # Callbacks change the learning rate, and only Keras 3 lists it.
        rate = getattr(thing, "learning_rate", None)
        parts = [*parts, rate] if isinstance(rate, tf.Variable) else parts
    elif hasattr(kind, "weights"):
        # tf-keras lists lookup tables too, which training does not change.
        parts = [each for each in thing.weights if not hasattr(type(each), "get_tensors")]
    elif hasattr(kind, "variables"):  # Which a sharded variable has too.
        parts = thing.variables
    elif isinstance(getattr(kind, "value", None), property):  # Keras 3's variable wraps TensorFlow's.
        return [thing.value]
    elif hasattr(kind, "read_value"):
        return [thing]
    else:
        raise TypeError(f"cannot save a {kind.__name__}: give models, optimizers, tf.Modules and variables")
    return [each for part in parts for each in of(part)]


def describe(variables: Sequence[Any]) -> list[list[Any]]:
    return [[_copies(each)[0].dtype.name, each.shape.as_list()] for each in variables]


def write(folder: Path, groups: Sequence[Sequence[Any]]) -> None:
    named = {
        f"{group}/{index}": _copies(each)[0].read_value()
        for group, variables in enumerate(groups)
        for index, each in enumerate(variables)
    }
    with tf.device("CPU:0"):
        tf.raw_ops.SaveV2(
            prefix=str(folder / _PREFIX),
            tensor_names=list(named),
            shape_and_slices=[""] * len(named),
            tensors=list(named.values()),
        )


def read(folder: Path, described: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Raises an OpError if a file is missing, or a checksum is wrong."""
    with tf.device("CPU:0"):
        return [
            tf.raw_ops.RestoreV2(
                prefix=str(folder / _PREFIX),
                tensor_names=[f"{group}/{index}" for index in range(len(variables))],
                shape_and_slices=[""] * len(variables),
                dtypes=[tf.as_dtype(dtype) for dtype, _ in variables],
            )
            if variables
            else []
            for group, variables in enumerate(described)
        ]


def assign(variables: Sequence[Any], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values):
        for copy in _copies(variable):
            copy.assign(value)


def _copies(variable: Any) -> Sequence[Any]:
    """One for each of this worker's devices."""
    return tuple(getattr(variable, "values", [variable]))
