"""One device's dense gradients, and the order in which they travel.

The order depends only on the variables, so it is the same on every worker and in every trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from disttrain_trainer.exchange.products import Product, product_of
from disttrain_trainer.runtime.channel import Rows

# A tensor this large is worth a collective of its own, and not worth copying into a pack.
LARGE_BYTES = 1 << 20
PACK_BYTES = 4 << 20


class Factors(NamedTuple):
    are_chosen: tf.Tensor
    """The same on all devices. Where it is false, scalars stand in for the product's `x` and `dy`."""
    product: Product
    rows: Rows

    def shaped(self) -> list[tf.Tensor]:
        """Return `x` and `dy`, inside a branch in which they are chosen."""
        x, dy, row_shapes, *_ = self.product
        return [tf.ensure_shape(factor, [None, *row]) for factor, row in zip((x, dy), row_shapes)]


class Gradient(NamedTuple):
    variable: tf.Variable
    value: tf.Tensor
    """A scalar stands in for it in the steps in which `factors` are chosen."""
    factors: Factors | None = None

    def product(self) -> Product | None:
        """Return how a large gradient is computed, if that is as a product."""
        return product_of(self.value, self.variable.shape) if size(self.variable) >= LARGE_BYTES else None

    def whole(self) -> tf.Tensor:
        factors = self.factors
        if factors is None:
            return self.value
        value = tf.cond(
            factors.are_chosen, lambda: factors.product.multiply(*factors.shaped()), lambda: self.value
        )
        return tf.ensure_shape(value, self.variable.shape)


def buckets(variables: Sequence[tf.Variable]) -> list[list[int]]:
    """Group the positions of `variables`, last layer first, as the backward pass yields their gradients."""
    closed: list[list[int]] = []
    packs: dict[Any, list[int]] = {}
    for position in reversed(range(len(variables))):
        variable = variables[position]
        if size(variable) >= LARGE_BYTES:
            closed.append([position])
            continue
        pack = packs.setdefault(variable.dtype, [])
        pack.append(position)
        if sum(size(variables[member]) for member in pack) >= PACK_BYTES:
            closed.append(packs.pop(variable.dtype))
    return closed + list(packs.values())


def size(tensor: tf.Tensor | tf.Variable) -> int:
    """Bytes in a tensor of known shape."""
    return int(tensor.shape.num_elements() * tensor.dtype.size)
