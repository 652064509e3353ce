"""Chooses at each step whether a product's factors travel, or the gradient itself.

Factors send less where the kernel is large, and the batch or the image small. They cost more arithmetic.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.exchange.gradients import Factors, Gradient
from disttrain_trainer.exchange.link_price import LinkPrice
from disttrain_trainer.exchange.products import Product
from disttrain_trainer.runtime import graphs
from disttrain_trainer.runtime.channel import Channel, Rows, count_rows, padded_rows


def choose(gradients: Sequence[Gradient], price: LinkPrice, channel: Channel) -> list[Gradient]:
    """Return `gradients`, with factors for those that have them.

    Batches differ between workers, and so does what each knows of them while tracing. So they compare shapes
    at run time: once, as the forward pass ends, before any gradient fills the link.
    """
    found = ((index, gradient.product()) for index, gradient in enumerate(gradients))
    products = {index: product for index, product in found if product}
    chosen = list(gradients)
    if not products:
        return chosen
    own_rows = count_rows(_of_forward_pass(list(products.values())))
    # Images of unlike sizes cannot be stacked.
    codes = [zlib.crc32(repr([*map(list, each.row_shapes)]).encode()) for each in products.values()]
    with tf.device("CPU:0"):
        own = tf.concat([own_rows, codes, [-code for code in codes], price.evidence()], 0)
    agreed = channel.max(own)
    with tf.device("CPU:0"):
        most_rows, highest, lowest, evidence = tf.split(agreed, [len(products)] * 3 + [-1])
        rows = padded_rows(own_rows, most_rows)
        costs = [_costs(product, gradients[index].variable.shape) for index, product in products.items()]
        pays = _pays(tf.cast(rows.padded * channel.size, tf.float64), costs, price.decide(evidence))
        are_chosen = pays & tf.equal(highest, -lowest)
        by_product = zip(products.items(), tf.unstack(are_chosen), *map(tf.unstack, rows))
    for (index, product), is_chosen, *its_rows in by_product:
        if product.row_shapes:
            chosen[index] = _either(gradients[index].variable, product, is_chosen, Rows(*its_rows))
    return chosen


def _of_forward_pass(products: Sequence[Product]) -> list[tf.Tensor]:
    """Return each product's earlier factor. That is `dy` for a transposed convolution or a tied kernel."""
    depth: dict[Any, int] = {}
    for op in graphs.ancestors(factor.op for product in products for factor in (product.x, product.dy)):
        depth[op] = 1 + max((depth[cause] for cause in graphs.causes(op)), default=0)
    return [min(product.x, product.dy, key=lambda factor: depth[factor.op]) for product in products]


def _costs(product: Product, kernel: tf.TensorShape) -> tuple[float, float]:
    """For each row and each number of the kernel: the numbers in the factors, and the operations."""
    x, dy = [shape.num_elements() for shape in product.row_shapes] or (0, 0)
    return (x + dy) / kernel.num_elements(), 2 * dy / kernel[-1]


def _pays(all_rows: tf.Tensor, costs: Sequence[tuple[float, float]], price: tf.Tensor) -> tf.Tensor:
    """A device sends the stacked factors in place of twice the kernel, and multiplies its peers' rows too."""
    numbers, operations = zip(*costs)
    return all_rows * operations < price * (2 - all_rows * numbers)


def _either(variable: tf.Variable, product: Product, is_chosen: tf.Tensor, rows: Rows) -> Gradient:
    """With no collective in this branch, a gradient is computed without waiting for the link."""
    x, dy, nothing = product.x, product.dy, tf.zeros([], variable.dtype)
    value, x, dy = tf.cond(
        is_chosen, lambda: (nothing, x, dy), lambda: (product.multiply(x, dy), nothing, nothing)
    )
    return Gradient(variable, value, Factors(is_chosen, product._replace(x=x, dy=dy), rows))
