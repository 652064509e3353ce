"""TensorFlow's collectives, as one device sees them, with a count of the bytes that they send.

Every collective takes the strategy's own ordering token, so ours and TensorFlow's run in program order on
every device, as NCCL requires. Instance keys are fixed, where TensorFlow draws new ones in Python at every
step and has the chief resolve each. They follow from what is sent, not from when it was traced, because one
worker may retrace while another does not.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import collective_ops

from disttrain_trainer.exchange import meter
from disttrain_trainer.exchange.gradients import size

# An instance key is bound to one shape, so each gather reserves a key for every number of rows.
MOST_ROWS = 4095
# Far above the group keys that TensorFlow counts up from 1.
_DEVICE_GROUP = 1 << 30
_HOST_GROUP = _DEVICE_GROUP + 1

_keys: dict[tuple[Any, ...], int] = {}


class Wire:
    """Valid for one trace of one `purpose`, which must be equal on all workers."""

    def __init__(self, launcher: Any, purpose: tuple[Any, ...], metered: bool, group: int) -> None:
        self._launcher = launcher
        self._purpose = purpose
        self._metered = metered
        self._group = group
        self._positions = itertools.count()
        self.device: str = launcher._device
        self.size: int = launcher._group_size

    @classmethod
    def of_devices(cls, strategy: Any, *purpose: Any) -> list[Wire]:
        """A wire for each device of this worker. A ring leaves the worker once, so only one counts."""
        launchers = strategy.extended._cross_device_ops._launchers
        return [cls(each, purpose, each is launchers[0], _DEVICE_GROUP) for each in launchers]

    @classmethod
    def of_host(cls, strategy: Any, *purpose: Any) -> Wire:
        """A wire that joins the workers' CPUs."""
        return cls(strategy.extended._host_cross_device_ops._launchers[0], purpose, True, _HOST_GROUP)

    def sum(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Add up tensors of one type over all devices, in one collective."""
        if len(tensors) == 1:
            return [self._reduce(tensors[0], "Add")]
        total = self._reduce(tf.concat([tf.reshape(each, [-1]) for each in tensors], 0), "Add")
        parts = tf.split(total, [each.shape.num_elements() for each in tensors])
        return [tf.reshape(part, each.shape) for part, each in zip(parts, tensors)]

    def max(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._reduce(tensor, "Max")

    def gather(self, matrix: tf.Tensor) -> tf.Tensor:
        """Stack every device's rows. All must have equally many, and at most MOST_ROWS."""
        rows = tf.shape(matrix)[0]
        self._count(tf.cast(rows, tf.float64) * (matrix.shape[1] * matrix.dtype.size * (self.size - 1)))
        key = self._key("Gather", matrix.dtype, matrix.shape[1]) + rows
        gathered = collective_ops.all_gather_v2(matrix, instance_key=key, **self._arguments())
        return tf.ensure_shape(gathered, [None, matrix.shape[1]])

    def sum_slices(self, slices: tf.IndexedSlices) -> tf.IndexedSlices:
        """Add up a sparse gradient as TensorFlow does, by gathering its rows."""
        sent = sum(tf.size(part, tf.int64) * part.dtype.size for part in (slices.values, slices.indices))
        self._count(tf.cast(sent, tf.float64) * (self.size - 1))
        return self._launcher.all_reduce_indexed_slices(slices)

    def _reduce(self, tensor: tf.Tensor, operation: str) -> tf.Tensor:
        self._count(size(tensor) * 2 * (self.size - 1) / self.size)
        key = self._key(operation, tensor.dtype, *tensor.shape)
        return collective_ops.all_reduce_v2(tensor, instance_key=key, merge_op=operation, **self._arguments())

    def _key(self, *payload: Any) -> int:
        site = (self._purpose, next(self._positions), payload)
        return _keys.setdefault(site, (len(_keys) + 1) * (MOST_ROWS + 1))

    def _arguments(self) -> dict[str, Any]:
        options = self._launcher._options
        return {
            "group_size": self.size,
            "group_key": self._group,
            "communication_hint": options.implementation.value,
            "timeout": options.timeout_seconds or 0,
            "ordering_token": self._launcher._get_ordering_token(),
        }

    def _count(self, sent: float | tf.Tensor) -> None:
        if self._metered:
            with tf.device("CPU:0"):
                meter.totals().bytes.assign_add(sent, read_value=False)
