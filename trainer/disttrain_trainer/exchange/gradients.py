"""One device's dense gradients, and the order in which they travel.

The order depends only on the variables, so it is the same on every worker and in every trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

# A tensor this large is worth a collective of its own, and not worth copying into a pack.
LARGE_BYTES = 1 << 20
PACK_BYTES = 4 << 20


class Gradient(NamedTuple):
    value: tf.Tensor
    variable: tf.Variable

    @property
    def factors(self) -> tuple[tf.Tensor, tf.Tensor] | None:
        """A dense layer's inputs and output gradients, where `value` is their product `xᵀ·dy`.

        Using these in place of `value` lets TensorFlow prune the product from the graph.
        """
        op = self.value.op
        while op.type == "Identity" and not op.control_inputs:
            op = op.inputs[0].op
        if op.type != "MatMul" or not op.get_attr("transpose_a") or op.get_attr("transpose_b"):
            return None
        x, dy = op.inputs
        return x, dy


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
