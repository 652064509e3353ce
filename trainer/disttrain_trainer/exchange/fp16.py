"""`exact` with half precision on the wire.

Each tensor is scaled by the largest magnitude on any device, so a sum cannot overflow and small gradients do
not vanish. A gradient that is not finite stays so, for a loss scaler to see.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from disttrain_trainer.exchange.exact import Exact
from disttrain_trainer.runtime.channel import Channel, Rows

# Half of what float16 holds, which leaves room for the rounding of partial sums.
_LIMIT = 2.0**15
# Keeps the scale of a tensor of zeros within float32.
_SMALLEST_PEAK = 1e-30


class Fp16(Exact):
    def _add(self, tensors: Sequence[tf.Tensor], channel: Channel) -> list[tf.Tensor]:
        return sum_in_half_precision(tensors, channel)

    def _stack(self, factor: tf.Tensor, rows: Rows, channel: Channel) -> tf.Tensor:
        if factor.dtype.size <= 2:
            return channel.gather(factor, rows)
        (unit,) = _units([factor], channel, addends=1)
        return tf.cast(channel.gather(_halve(factor, unit), rows), factor.dtype) * unit


def sum_in_half_precision(tensors: Sequence[tf.Tensor], channel: Channel) -> list[tf.Tensor]:
    dtype = tensors[0].dtype
    if dtype.size <= 2:
        return channel.sum(tensors)
    units = _units(tensors, channel, addends=channel.size)
    sums = channel.sum([_halve(tensor, unit) for tensor, unit in zip(tensors, units)])
    return [tf.cast(total, dtype) * unit for total, unit in zip(sums, units)]


def _units(tensors: Sequence[tf.Tensor], channel: Channel, addends: int | tf.Tensor) -> list[tf.Tensor]:
    """Agree on what 1.0 on the wire stands for, in each tensor."""
    peaks = tf.stack([tf.maximum(tf.reduce_max(tensor), -tf.reduce_min(tensor)) for tensor in tensors])
    return list(
        tf.unstack(channel.max(tf.maximum(peaks, _SMALLEST_PEAK)) * (tf.cast(addends, peaks.dtype) / _LIMIT))
    )


def _halve(tensor: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor * (1 / unit), tf.float16)
