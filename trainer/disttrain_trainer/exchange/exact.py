"""The same sums as TensorFlow's, to rounding, in fewer bytes and sooner.

A large dense layer's gradient is a product `xᵀ·dy` of two thin matrices. Stacking every device's `x` and `dy`
and multiplying once gives the sum of the gradients, and both exist before the layers below have been
differentiated, so they travel during the backward pass.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from disttrain_trainer.exchange.gradients import LARGE_BYTES, Gradient, size
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.exchange.wire import MOST_ROWS, Wire


class Exact(Method):
    def sum(self, bucket: Sequence[Gradient], wire: Wire) -> list[tf.Tensor]:
        factors = bucket[0].factors if size(bucket[0].variable) >= LARGE_BYTES else None
        if factors is None:
            return self._add([gradient.value for gradient in bucket], wire)
        return [self._sum_product(*factors, bucket[0].variable.shape, wire)]

    def _add(self, tensors: Sequence[tf.Tensor], wire: Wire) -> list[tf.Tensor]:
        return wire.sum(tensors)

    def _stack(self, matrix: tf.Tensor, wire: Wire) -> tf.Tensor:
        return wire.gather(matrix)

    def _sum_product(self, x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape, wire: Wire) -> tf.Tensor:
        inputs, outputs = shape
        x, dy = tf.ensure_shape(x, [None, inputs]), tf.ensure_shape(dy, [None, outputs])
        # Batches differ between workers, and so does what each knows of them while tracing: ask at run time.
        own_rows = tf.shape(x)[0]
        rows = tf.cast(wire.max(tf.cast([tf.maximum(own_rows, 1)], tf.float32))[0], tf.int32)

        def by_factors() -> tf.Tensor:
            padding = [[0, rows - own_rows], [0, 0]]
            all_x, all_dy = (self._stack(tf.pad(factor, padding), wire) for factor in (x, dy))
            return tf.matmul(all_x, all_dy, transpose_a=True)

        def by_product() -> tf.Tensor:
            return self._add([tf.matmul(x, dy, transpose_a=True)], wire)[0]

        # Each device sends size·rows·(inputs + outputs) against 2·inputs·outputs, both times (size - 1)/size.
        # Factors cost more arithmetic, so they must save a third.
        most_rows = min(MOST_ROWS, 4 * inputs * outputs // (3 * wire.size * (inputs + outputs)))
        return tf.cond(rows <= most_rows, by_factors, by_product)
