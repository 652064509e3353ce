"""PowerSGD (Vogels, Karimireddy and Jaggi, 2019), with error feedback and warm start.

Each large gradient travels as two thin matrices, found by one step of power iteration from the last step's.
What they leave out is kept on the device and added to the next gradient, so it is delayed and not lost. A
step that is not finite reaches the optimizer as such, and leaves that state as it was.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from disttrain_trainer.exchange.exact import Exact
from disttrain_trainer.exchange.fp16 import sum_in_half_precision
from disttrain_trainer.exchange.gradients import Gradient
from disttrain_trainer.runtime.channel import Channel

# Compression pays on a tensor with this many numbers, if it shrinks them this many times.
_FEWEST_ELEMENTS = 1 << 16
_LEAST_SAVING = 4


class _State(NamedTuple):
    """The error is `owed - leftᵀ·own_right`. Subtracting at once would cost a pass over the whole matrix.

    Thin matrices have a row for each direction.
    """

    owed: tf.Variable
    left: tf.Variable
    own_right: tf.Variable
    # Where the next power iteration starts, alike on all devices.
    start: tf.Variable


class LowRank(Exact):
    takes_factors = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._states: dict[Any, _State] = {}

    def sum(self, bucket: Sequence[Gradient], channel: Channel) -> list[tf.Tensor]:
        chosen = [index for index, gradient in enumerate(bucket) if self._pays(gradient.variable)]
        if not chosen:
            return super().sum(bucket, channel)
        states = [self._state(bucket[index].variable, channel) for index in chosen]
        owed, lefts = zip(*(_add_and_project(bucket[index], state) for index, state in zip(chosen, states)))
        # The left factors only choose directions, so rounding them loses nothing that error feedback misses.
        lefts = tuple(map(_orthonormal, sum_in_half_precision(lefts, channel)))

        own_rights = {index: tf.matmul(left, matrix) for index, left, matrix in zip(chosen, lefts, owed)}
        sums = channel.sum([own_rights.get(index, gradient.value) for index, gradient in enumerate(bucket)])

        for index, state, matrix, left in zip(chosen, states, owed, lefts):
            right = sums[index]
            remember = functools.partial(_remember, state, matrix, left, own_rights[index], right)
            tf.cond(tf.reduce_all(tf.math.is_finite(right)), remember, lambda: None)
            sums[index] = tf.reshape(tf.matmul(left, right, transpose_a=True), bucket[index].variable.shape)
        return sums

    def restart(self) -> None:
        for state in self._states.values():
            state.start.assign(_random_directions(*state.start.shape))

    def _pays(self, variable: tf.Variable) -> bool:
        elements = variable.shape.num_elements()
        if variable.shape.rank < 2 or variable.dtype != tf.float32 or elements < _FEWEST_ELEMENTS:
            return False
        return bool(_LEAST_SAVING * self._settings.rank * sum(_as_matrix(variable)) <= elements)

    def _state(self, variable: tf.Variable, channel: Channel) -> _State:
        if variable.ref() not in self._states:
            rank, (rows, columns) = self._settings.rank, _as_matrix(variable)
            self._states[variable.ref()] = _State(
                self._internals.local_variable(lambda: tf.zeros([rows, columns]), channel.device),
                self._internals.local_variable(lambda: tf.zeros([rank, rows]), channel.device),
                self._internals.local_variable(lambda: tf.zeros([rank, columns]), channel.device),
                self._internals.local_variable(lambda: _random_directions(rank, columns), channel.device),
            )
        return self._states[variable.ref()]


def _as_matrix(variable: tf.Variable) -> tuple[int, int]:
    return variable.shape[:-1].num_elements(), variable.shape[-1]


def _random_directions(count: int, length: int) -> tf.Tensor:
    """The same on every device, and no draw on the script's random numbers."""
    return tf.random.stateless_normal([count, length], seed=[length, count])


def _add_and_project(gradient: Gradient, state: _State) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the gradient plus the error, and that matrix's left factor."""
    product = gradient.product()
    if product is None or gradient.variable.shape.rank != 2:
        whole = tf.reshape(gradient.whole(), state.owed.shape)
        # Made any earlier, this matrix would add to the backward pass's peak of memory.
        with tf.control_dependencies([whole]):
            sent = tf.matmul(state.left, state.own_right, transpose_a=True)
        # Both work in place, which a sum of three would not.
        owed = whole - sent + state.owed
        return owed, _project(owed, state.start)

    # What the last step sent is a product too, so one multiplication adds the gradient and takes that away.
    x, dy = tf.concat([product.x, state.left], 0), tf.concat([product.dy, -state.own_right], 0)
    owed = tf.matmul(x, dy, transpose_a=True) + state.owed
    # This does not wait for `owed`, and so travels while that is computed.
    left = _project(state.owed, state.start) + tf.matmul(tf.matmul(state.start, dy, transpose_b=True), x)
    return owed, left


def _project(matrix: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
    """On a CPU this takes half as long as multiplying straight into rows."""
    return tf.transpose(tf.matmul(matrix, directions, transpose_b=True))


def _orthonormal(matrix: tf.Tensor) -> tf.Tensor:
    """Return an orthonormal basis of a few long rows, with zeros for directions that they lack.

    Working on the small Gram matrix takes two passes over the rows at any rank.
    """
    precise = tf.cast(matrix, tf.float64)
    gram = tf.matmul(precise, precise, transpose_b=True)
    # The decomposition raises on NaN. The product below still passes the matrix's own NaN on.
    squares, directions = tf.linalg.eigh(tf.where(tf.math.is_finite(gram), gram, tf.zeros_like(gram)))
    present = squares > 1e-12 * tf.reduce_max(squares)
    scales = tf.where(present, tf.math.rsqrt(squares), tf.zeros_like(squares))
    return tf.cast(tf.matmul(directions * scales, precise, transpose_a=True), tf.float32)


def _remember(
    state: _State, owed: tf.Tensor, left: tf.Tensor, own_right: tf.Tensor, right: tf.Tensor
) -> None:
    # A direction that has died out would stay zero for ever.
    peaks = tf.reduce_max(tf.abs(right), axis=1, keepdims=True)
    start = tf.where(peaks > 1e-30, right / peaks, _random_directions(*right.shape))
    # An assignment takes the tensor over, without copying it.
    for variable, value in zip(state, (owed, left, own_right, start)):
        variable.assign(value, read_value=False)
