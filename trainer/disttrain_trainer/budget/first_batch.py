"""A checksum of what the first step took, equal on two ranks that read the same data.

Only the 32 bits leave the process. Values are fetched for the first step alone.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from disttrain_trainer import recorder
from disttrain_trainer.budget.account import account, before_report

_MOST_TENSORS = 8
_MOST_VALUES = 1 << 18

_checksum: int | None = None
_kept: list[Callable[[], Any]] = []


def saw(batch: Any) -> None:
    """Add a structure of eager tensors or arrays. Scalars, such as a learning rate, are no data."""
    global _checksum
    with recorder.guard("Fingerprinting the first batch"):
        for leaf in tf.nest.flatten(batch, expand_composites=True):
            if isinstance(leaf, tf.Tensor) and leaf.dtype not in (tf.resource, tf.variant):
                leaf = leaf.numpy()
            if hasattr(leaf, "flat") and leaf.ndim and leaf.size:
                values = leaf.flat[:: 1 + leaf.size // _MOST_VALUES]
                data = repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
                _checksum = zlib.crc32(data, _checksum or 0)


def keep_from(graph: Any, source: Any) -> None:
    """Have `graph` keep a reference to the batch that the operation `source` draws. Nothing is copied."""
    if account.steps:
        return
    device = source.device or "/CPU:0"
    for tensor in source.outputs[:_MOST_TENSORS]:
        # An accelerator has variables of only some types.
        if "CPU" not in device.upper() and not tensor.dtype.is_floating and tensor.dtype != tf.variant:
            return
    with graph.as_default(), tf.name_scope("disttrain"), tf.device(None), tf.device(device):
        for tensor in source.outputs[:_MOST_TENSORS]:
            handle = functools.partial(
                tf.raw_ops.VarHandleOp,
                dtype=tensor.dtype,
                shape=None,
                shared_name=f"disttrain_batch_{len(_kept)}_{tensor.dtype.name}",
            )
            graph.control_outputs.append(tf.raw_ops.AssignVariableOp(resource=handle(), value=tensor))
            _kept.append(functools.partial(_read, handle, device, tensor.dtype, source))


def _read(handle: Callable[[], Any], device: str, dtype: Any, source: Any) -> Any:
    with tf.device(None), tf.device(device):
        if not tf.raw_ops.VarIsInitializedOp(resource=handle()):
            return []
        value = tf.raw_ops.ReadVariableOp(resource=handle(), dtype=dtype)
        if source.type != "IteratorGetNextAsOptional":
            return value
        if not tf.raw_ops.OptionalHasValue(optional=value):
            return []
        types, shapes = source.get_attr("output_types"), source.get_attr("output_shapes")
        shapes = [tf.TensorShape(shape) for shape in shapes]
        return tf.raw_ops.OptionalGetValue(optional=value, output_types=types, output_shapes=shapes)


def _report() -> None:
    while _kept:
        with tf.init_scope():
            saw(_kept.pop()())
    if _checksum is not None:
        account.signals.setdefault("fingerprint", f"{_checksum:08x}")


before_report.append(_report)
