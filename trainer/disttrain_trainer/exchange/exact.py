"""The same sums as TensorFlow's, to rounding: each gradient travels whole, or as its factors."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from disttrain_trainer.exchange.gradients import Gradient
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.runtime.channel import Channel, Rows


class Exact(Method):
    def sum(self, bucket: Sequence[Gradient], channel: Channel) -> list[tf.Tensor]:
        variable, value, factors = bucket[0]
        if factors is None:
            return self._add([gradient.value for gradient in bucket], channel)

        def by_factors() -> list[tf.Tensor]:
            return [
                factors.product.multiply_alike(
                    *(self._stack(factor, factors.rows, channel) for factor in factors.shaped())
                )
            ]

        def whole() -> list[tf.Tensor]:
            return self._add([tf.ensure_shape(value, variable.shape)], channel)

        (total,) = channel.branch(factors.are_chosen, [whole, by_factors])
        return [tf.ensure_shape(total, variable.shape)]

    def _add(self, tensors: Sequence[tf.Tensor], channel: Channel) -> list[tf.Tensor]:
        return channel.sum(tensors)

    def _stack(self, factor: tf.Tensor, rows: Rows, channel: Channel) -> tf.Tensor:
        return channel.gather(factor, rows)
