"""Local SGD: each device steps alone, and every weight is averaged over all devices once a period.

The weights take turns, a slice of each tensor at each step, so the link is busy during every backward pass
and no step stands still for the whole model.

`settle` averages everything at once, before a script reads its weights. A script may do that on one worker
only, where a collective would hang, so the workers first meet at a barrier that can time out.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from disttrain_trainer import recorder
from disttrain_trainer.exchange.gradients import Gradient, buckets
from disttrain_trainer.exchange.meter import local_variable
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.exchange.wire import Wire

MEETING_SECONDS = 30
# TensorFlow slices a tensor without copying it only at multiples of 64 bytes.
_ALIGNMENT = 16

# Held for good: a script may drop its optimizer, and only then save the model.
_instances: list[Periodic] = []
_lone_occasions: set[str] = set()


class Periodic(Method):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._steps = local_variable(lambda: tf.zeros([], tf.int64))
        self._weights_by_device = list(zip(*(variable.values for variable in self._variables)))
        self._average_in_graph = tf.function(self._average_all, autograph=False)
        self._met_at = 0
        self._repeats = 0
        self.overwritten = False
        _instances.append(self)

    def sum(self, bucket: Sequence[Gradient], wire: Wire) -> list[tf.Tensor]:
        return [_times(gradient, wire.size) for gradient in bucket]

    def sum_slices(self, slices: tf.IndexedSlices, wire: Wire) -> tf.IndexedSlices:
        return tf.IndexedSlices(slices.values * wire.size, slices.indices, slices.dense_shape)

    def accompany(self, first_gradient: tf.Tensor) -> Sequence[tf.Tensor]:
        # A step whose input has run out never has a gradient, and must neither count nor start a collective.
        with tf.control_dependencies([first_gradient]):
            turn = (self._steps.assign_add(1) - 1) % self._settings.period
        averages = []
        for wire, weights in zip(
            Wire.of_devices(self._strategy, self._serial, "turn"), self._weights_by_device
        ):
            with tf.device(wire.device):
                for dtype in dict.fromkeys(weight.dtype for weight in weights):
                    alike = [weight for weight in weights if weight.dtype == dtype]
                    averages += _average_slices(alike, turn, self._settings.period, wire)
        return averages

    def settle(self) -> bool:
        """Average, unless no weight has changed since the last try. False if some worker did not come."""
        steps = int(self._steps.numpy())
        if steps == self._met_at and not self.overwritten:
            return True
        # A barrier's name serves once.
        self._repeats = self._repeats + 1 if steps == self._met_at else 0
        self._met_at, self.overwritten = steps, False
        barrier = f"disttrain-{self._serial}-{steps}-{self._repeats}"
        try:
            context.context().wait_at_barrier(barrier, MEETING_SECONDS * 1000)
        except tf.errors.OpError:
            return False
        self._average_in_graph()
        return True

    def _average_all(self) -> None:
        for wire, weights in zip(
            Wire.of_devices(self._strategy, self._serial, "all"), self._weights_by_device
        ):
            with tf.device(wire.device):
                for bucket in buckets(weights):
                    for index, total in zip(bucket, wire.sum([weights[index].value() for index in bucket])):
                        weights[index].assign(total / wire.size, read_value=False)


def settle(occasion: str) -> None:
    """Equalise the weights, if all workers come here. An occasion where they once did not is let pass."""
    in_script = tf.executing_eagerly() and threading.current_thread() is threading.main_thread()
    if in_script and occasion not in _lone_occasions and not all(each.settle() for each in _instances):
        _lone_occasions.add(occasion)
        recorder.note(
            f"Not every worker reached {occasion} within {MEETING_SECONDS} s, so periodic did not average "
            "there, and this worker used its own weights. Have every worker do the same."
        )


def unsettle() -> None:
    """Have the next `settle` average, with or without a step: something else has changed the weights."""
    for each in _instances:
        each.overwritten = True


def _average_slices(
    weights: Sequence[tf.Variable], turn: tf.Tensor, period: int, wire: Wire
) -> list[tf.Tensor]:
    """Replace the slice of each weight whose `turn` it is by its mean. Return the sums."""
    cuts = [_cut(weight, turn, period) for weight in weights]
    sums = wire.sum([middle for _, middle, _ in cuts])
    for weight, (before, _, after), total in zip(weights, cuts, sums):
        # A scatter would save this copy, but makes TensorFlow copy the variable at every read from then on.
        whole = tf.concat([before, total / wire.size, after], 0)
        weight.assign(tf.reshape(whole, weight.shape), read_value=False)
    return sums


def _cut(weight: tf.Variable, turn: tf.Tensor, period: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Split a flattened weight around one of `period` equally long slices, the last of which may overlap."""
    size = weight.shape.num_elements()
    length = min(size, -(-size // (period * _ALIGNMENT)) * _ALIGNMENT)
    start = tf.minimum(turn * length, size - length)
    flat = tf.reshape(weight, [-1])
    return flat[:start], tf.ensure_shape(flat[start : start + length], [length]), flat[start + length :]


def _times(gradient: Gradient, devices: int) -> tf.Tensor:
    """The script has divided its loss by the global batch, so a lone gradient is that much too small."""
    if gradient.factors is None:
        return gradient.value * devices
    x, dy = gradient.factors
    return tf.matmul(x, dy * devices, transpose_a=True)
