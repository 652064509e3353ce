"""Local SGD: each device steps alone, and all average their weights every so many steps.

What travels is the change since the last average, in half precision. `settle` averages out of turn, before a
script reads its weights. A script may do that on one worker only, where a collective would hang, so the
workers first meet at a barrier that can time out.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from disttrain_trainer import recorder
from disttrain_trainer.exchange.fp16 import sum_halved
from disttrain_trainer.exchange.gradients import Gradient, buckets
from disttrain_trainer.exchange.meter import local_variable
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.exchange.wire import Wire

MEETING_SECONDS = 30

# Held for good: a script may drop its optimizer, and only then save the model.
_instances: list[Periodic] = []
_lone_occasions: set[str] = set()


class Periodic(Method):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._steps = local_variable(lambda: tf.zeros([], tf.int64))
        # By device, then by variable: the weights, and their values at the last average.
        self._weights = list(zip(*(variable.values for variable in self._variables)))
        self._anchors = [[_zeros_like(weight) for weight in weights] for weights in self._weights]
        self._average_now = tf.function(self._average, autograph=False)
        self._met_at = 0
        _instances.append(self)

    def sum(self, bucket: Sequence[Gradient], wire: Wire) -> list[tf.Tensor]:
        return [_times(gradient, wire.size) for gradient in bucket]

    def sum_slices(self, slices: tf.IndexedSlices, wire: Wire) -> tf.IndexedSlices:
        return tf.IndexedSlices(slices.values * wire.size, slices.indices, slices.dense_shape)

    def finish(self) -> Sequence[tf.Operation]:
        taken = self._steps.assign_add(1) - 1
        due = tf.cond(taken == 0, self._anchor, lambda: taken % self._settings.period == 0)
        return [tf.cond(due, self._average, lambda: tf.constant(False)).op]

    def settle(self) -> bool:
        """Average, unless no step was taken since the last try. False if some worker did not come."""
        steps = int(self._steps.numpy())
        if steps == self._met_at:
            return True
        self._met_at = steps
        try:
            context.context().wait_at_barrier(f"disttrain-{self._serial}-{steps}", MEETING_SECONDS * 1000)
        except tf.errors.OpError:
            return False
        self._average_now()
        return True

    def _anchor(self) -> tf.Tensor:
        """Done in the first step, because a checkpoint may be restored after the step is traced."""
        for weights, anchors in zip(self._weights, self._anchors):
            for weight, anchor in zip(weights, anchors):
                with tf.device(weight.device):
                    anchor.assign(weight, read_value=False)
        return tf.constant(False)

    def _average(self) -> tf.Tensor:
        writes = []
        wires = Wire.of_devices(self._strategy, self._serial, "average")
        for wire, weights, anchors in zip(wires, self._weights, self._anchors):
            with tf.device(wire.device):
                for bucket in buckets(weights):
                    changes = sum_halved([weights[index] - anchors[index] for index in bucket], wire)
                    for index, change in zip(bucket, changes):
                        average = anchors[index].assign_add(change * (1 / wire.size))
                        writes.append(weights[index].assign(average, read_value=False))
        with tf.control_dependencies(writes):
            return tf.constant(True)


def settle(occasion: str) -> None:
    """Equalise the weights, if all workers come here. An occasion where they once did not is let pass."""
    in_script = tf.executing_eagerly() and threading.current_thread() is threading.main_thread()
    if in_script and occasion not in _lone_occasions and not all(each.settle() for each in _instances):
        _lone_occasions.add(occasion)
        recorder.note(
            f"Not every worker reached {occasion} within {MEETING_SECONDS} s, so periodic did not average "
            "there, and this worker used its own weights. Call it on every worker."
        )


def _zeros_like(weight: tf.Variable) -> tf.Variable:
    return local_variable(lambda: tf.zeros(weight.shape, weight.dtype), weight.device)


def _times(gradient: Gradient, devices: int) -> tf.Tensor:
    """The script has divided its loss by the global batch, so a lone gradient is that much too small."""
    if gradient.factors is None:
        return gradient.value * devices
    x, dy = gradient.factors
    return tf.matmul(x, dy * devices, transpose_a=True)
