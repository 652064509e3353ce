"""Recognises a gradient that is the product of two smaller tensors.

The gradient of a dense or convolution kernel is a sum over the batch, of products of the layer's inputs `x`
and its output gradients `dy`. Stacking every device's `x` and `dy` and multiplying once therefore gives the
sum of all devices' gradients.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

_CONVOLUTION = ("strides", "padding", "use_cudnn_on_gpu", "explicit_paddings", "data_format", "dilations")
# Factors that would send less only at a smaller global batch are not worth their branches in the graph.
_LEAST_BATCH = 32


class Product(NamedTuple):
    """Using its factors in place of the gradient lets TensorFlow prune the script's own multiplication."""

    x: tf.Tensor
    dy: tf.Tensor
    row_shapes: tuple[tf.TensorShape, ...]
    """Those of one row of each. Empty where this trace does not know them, or the factors never travel."""
    multiply: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    """As the script does."""
    multiply_alike: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    """With the same bits on every device, which cuDNN's convolutions do not give."""


def product_of(gradient: tf.Tensor, kernel: tf.TensorShape) -> Product | None:
    op = gradient.op
    while op.type == "Identity" and not op.control_inputs:
        op = op.inputs[0].op
    if op.type == "MatMul" and op.get_attr("transpose_a") and not op.get_attr("transpose_b"):
        multiply = functools.partial(tf.matmul, transpose_a=True)
        return Product(op.inputs[0], op.inputs[1], (kernel[:1], kernel[1:]), multiply, multiply)
    if op.type != "Conv2DBackpropFilter":
        return None
    options = {name: op.get_attr(name) for name in _CONVOLUTION}
    if options["data_format"] != b"NHWC" or options["padding"] == b"EXPLICIT":
        return None
    x, _, dy = op.inputs
    rows = x.shape[1:], dy.shape[1:]
    # A grouped convolution has more channels than its kernel.
    is_plain = all(row.is_fully_defined() for row in rows) and x.shape[-1] == kernel[-2]
    may_pay = is_plain and _LEAST_BATCH * sum(row.num_elements() for row in rows) < 2 * kernel.num_elements()
    return Product(
        x,
        dy,
        rows if may_pay else (),
        lambda x, dy: tf.raw_ops.Conv2DBackpropFilter(
            input=x, filter_sizes=kernel, out_backprop=dy, **options
        ),
        functools.partial(_multiply_patches, kernel, options),
    )


def _multiply_patches(
    kernel: tf.TensorShape, options: dict[str, Any], x: tf.Tensor, dy: tf.Tensor
) -> tf.Tensor:
    window, strides = [1, *kernel[:2], 1], options["strides"]
    if max(*window, *strides) > 1:
        x = tf.image.extract_patches(x, window, strides, options["dilations"], options["padding"].decode())
    x, dy = tf.reshape(x, [-1, kernel[:-1].num_elements()]), tf.reshape(dy, [-1, kernel[-1]])
    return tf.reshape(tf.matmul(x, dy, transpose_a=True), kernel)
