"""Finds the gradients that are products of two smaller tensors, and chooses at each step which to send.

The gradient of a dense or convolution kernel is a sum over the batch, of products of the layer's inputs `x`
and its output gradients `dy`. Stacking every device's `x` and `dy` and multiplying once therefore gives the
sum of all devices' gradients. That sends less where the kernel is large, and the batch or the image small.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from disttrain_trainer.exchange.gradients import LARGE_BYTES, Factors, Gradient, size
from disttrain_trainer.exchange.link_price import LinkPrice
from disttrain_trainer.runtime.channel import Channel, Rows, padded_rows

_CONVOLUTION = ("strides", "padding", "use_cudnn_on_gpu", "explicit_paddings", "data_format", "dilations")


class Product(NamedTuple):
    """Using its factors in place of the gradient lets TensorFlow prune the script's own multiplication."""

    x: tf.Tensor
    dy: tf.Tensor
    shapes: tuple[tf.TensorShape, tf.TensorShape]
    """Those of one row of each."""
    multiply: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

    @property
    def is_known(self) -> bool:
        return all(shape.is_fully_defined() for shape in self.shapes)


def product_of(gradient: Gradient) -> Product | None:
    """Return how a large gradient is computed, if that is as a product."""
    op, kernel = gradient.value.op, gradient.variable.shape
    if size(gradient.variable) < LARGE_BYTES:
        return None
    while op.type == "Identity" and not op.control_inputs:
        op = op.inputs[0].op
    if op.type == "MatMul" and op.get_attr("transpose_a") and not op.get_attr("transpose_b"):
        x, dy = op.inputs
        return Product(x, dy, (kernel[:1], kernel[1:]), lambda x, dy: tf.matmul(x, dy, transpose_a=True))
    if op.type != "Conv2DBackpropFilter":
        return None
    x, _, dy = op.inputs
    options = {"filter_sizes": kernel, **{name: op.get_attr(name) for name in _CONVOLUTION}}
    return Product(
        x,
        dy,
        (x.shape[1:], dy.shape[1:]),
        lambda x, dy: tf.raw_ops.Conv2DBackpropFilter(input=x, out_backprop=dy, **options),
    )


def choose(gradients: Sequence[Gradient], price: LinkPrice, channel: Channel) -> list[Gradient]:
    """Return `gradients`, with factors for those that have them.

    Batches differ between workers, and so does what each knows of them while tracing. So they compare shapes
    at run time: once, as the forward pass ends, before any gradient fills the link.
    """
    found = ((index, product_of(gradient)) for index, gradient in enumerate(gradients))
    products = {index: product for index, product in found if product}
    chosen = list(gradients)
    if not products:
        return chosen
    own_rows = tf.stack([tf.shape(product.x)[0] for product in products.values()])
    # Images of unlike sizes cannot be stacked.
    codes = [
        zlib.crc32(repr([*map(list, each.shapes)]).encode()) if each.is_known else 0
        for each in products.values()
    ]
    with tf.device("CPU:0"):
        own = tf.concat(
            [tf.cast(own_rows, tf.float64), codes, [-code for code in codes], price.evidence()], 0
        )
    agreed = channel.max(own)
    with tf.device("CPU:0"):
        most_rows, highest, lowest, evidence = tf.split(agreed, [len(products)] * 3 + [-1])
        rows = padded_rows(own_rows, tf.cast(most_rows, tf.int32))
        costs = tf.constant(
            [_costs(product, gradients[index]) for index, product in products.items()], tf.float64
        )
        pays = _pays(tf.cast(rows.padded * channel.size, tf.float64), costs, price.decide(evidence))
        are_chosen = pays & tf.equal(highest, -lowest)
        by_product = zip(products.items(), tf.unstack(are_chosen), *map(tf.unstack, rows))
    for (index, product), is_chosen, *its_rows in by_product:
        if product.is_known:
            chosen[index] = _either(gradients[index].variable, product, is_chosen, Rows(*its_rows))
    return chosen


def _costs(product: Product, gradient: Gradient) -> tuple[float, float]:
    """For each row and each number of the kernel: the numbers in the factors, and the operations."""
    if not product.is_known:
        return 0, 0
    x, dy, kernel = (shape.num_elements() for shape in (*product.shapes, gradient.variable.shape))
    return (x + dy) / kernel, 2 * dy / gradient.variable.shape[-1]


def _pays(all_rows: tf.Tensor, costs: tf.Tensor, price: tf.Tensor) -> tf.Tensor:
    """A device sends the stacked factors in place of twice the kernel, and multiplies its peers' rows too."""
    numbers, operations = tf.unstack(costs, axis=1)
    return all_rows * operations < price * (2 - all_rows * numbers)


def _either(variable: tf.Variable, product: Product, is_chosen: tf.Tensor, rows: Rows) -> Gradient:
    """With no collective in this branch, a gradient is computed without waiting for the link."""
    x, dy, shapes, multiply = product
    nothing = tf.zeros([], x.dtype)
    value, x, dy = tf.cond(is_chosen, lambda: (nothing, x, dy), lambda: (multiply(x, dy), nothing, nothing))
    return Gradient(variable, value, Factors(is_chosen, x, dy, shapes, rows, multiply))
