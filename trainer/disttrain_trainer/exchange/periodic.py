"""Local SGD: each device steps alone, and every weight is averaged over all devices once a period.

The weights take turns, a slice of a bucket at each step, so the link is busy during every backward pass and
no step stands still for the whole model. `Exchanger.synchronize` averages everything at once.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.exchange.gradients import Gradient, buckets, size
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.runtime.channel import Channel, awaitable, pack, unpack

# TensorFlow slices a tensor without copying it only at multiples of 64 bytes.
_ALIGNMENT = 16


class Periodic(Method):
    takes_factors = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.steps = self._internals.local_variable(lambda: tf.zeros([], tf.int64))

    def restart(self) -> None:
        self.steps.assign(0)

    def sum(self, bucket: Sequence[Gradient], channel: Channel) -> list[tf.Tensor]:
        """The script has divided its loss by the global batch, so a lone gradient is that much too small."""
        devices = tf.cast(channel.size, bucket[0].value.dtype)
        return [gradient.value * devices for gradient in bucket]

    def sum_slices(
        self, slices: tf.IndexedSlices, variable: tf.Variable, channel: Channel
    ) -> tf.IndexedSlices:
        values = slices.values * tf.cast(channel.size, slices.dtype)
        return tf.IndexedSlices(values, slices.indices, slices.dense_shape)

    def accompany(self, first_gradient: tf.Tensor, channel: Channel) -> Sequence[tf.Tensor]:
        period, total = self._settings.period, max(sum(map(size, self._variables)), 1)
        # A step whose input has run out never has a gradient, and must neither count nor start a collective.
        with tf.control_dependencies([first_gradient]), tf.device("CPU:0"):
            step = self.steps.assign_add(1) - 1
        arrived, earlier = [], 0
        for bucket in buckets(self._variables):
            weights = [self._variables[position] for position in bucket]
            first, earlier = round(earlier * period / total), earlier + sum(map(size, weights))
            turns = max(round(earlier * period / total) - first, 1)
            with tf.device("CPU:0"):
                turn = (step - first) % period
                is_due = turn < turns
            average = functools.partial(_average_slice, weights, turn, turns, channel)
            with channel.side_lane():
                arrived += channel.branch(is_due, [lambda: [tf.constant(False)], average])
        return list(map(awaitable, arrived))


def _average_slice(
    weights: Sequence[tf.Variable], turn: tf.Tensor, turns: int, channel: Channel
) -> list[tf.Tensor]:
    """Replace one of `turns` equally long slices by its mean. The last may overlap the one before."""
    flat = pack(weights)
    count = flat.shape[0]
    length = min(count, -(-count // (turns * _ALIGNMENT)) * _ALIGNMENT)
    start = tf.minimum(turn * length, count - length)
    (total,) = channel.sum([tf.ensure_shape(flat[start : start + length], [length])])
    # A scatter would save this copy, but makes TensorFlow copy the variable at every read from then on.
    whole = tf.concat([flat[:start], total / tf.cast(channel.size, total.dtype), flat[start + length :]], 0)
    for weight, value in zip(weights, unpack(whole, weights)):
        weight.assign(value, read_value=False)
    with tf.control_dependencies([total]):
        return [tf.identity(True)]
