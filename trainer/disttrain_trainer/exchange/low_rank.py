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
from disttrain_trainer.exchange.gradients import Gradient
from disttrain_trainer.exchange.meter import local_variable
from disttrain_trainer.exchange.wire import Wire

# Compression pays on a tensor with this many numbers, if it shrinks them this many times.
_FEWEST_ELEMENTS = 1 << 16
_LEAST_SAVING = 4


class _State(NamedTuple):
    error: tf.Variable
    right: tf.Variable


class LowRank(Exact):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._states: dict[Any, _State] = {}

    def sum(self, bucket: Sequence[Gradient], wire: Wire) -> list[tf.Tensor]:
        chosen = [index for index, gradient in enumerate(bucket) if self._pays(gradient.variable)]
        if not chosen:
            return super().sum(bucket, wire)
        states = [self._state(bucket[index].variable, wire) for index in chosen]
        owed = [
            tf.reshape(bucket[index].value, state.error.shape) + state.error
            for index, state in zip(chosen, states)
        ]
        # The left factors only choose directions, so rounding them loses nothing that error feedback misses.
        lefts = [tf.cast(tf.matmul(matrix, state.right), tf.bfloat16) for matrix, state in zip(owed, states)]
        lefts = [_orthonormal(left) for left in wire.sum(lefts)]

        outgoing = [gradient.value for gradient in bucket]
        for index, matrix, left in zip(chosen, owed, lefts):
            outgoing[index] = tf.transpose(tf.matmul(left, matrix, transpose_a=True))
        sums = wire.sum(outgoing)

        for index, state, matrix, left in zip(chosen, states, owed, lefts):
            right = sums[index]
            sent = tf.matmul(left, right, transpose_b=True)
            remember = functools.partial(_remember, state, matrix, sent, right, wire.size)
            tf.cond(tf.reduce_all(tf.math.is_finite(right)), remember, lambda: None)
            sums[index] = tf.reshape(sent, bucket[index].variable.shape)
        return sums

    def _pays(self, variable: tf.Variable) -> bool:
        elements = variable.shape.num_elements()
        if variable.shape.rank < 2 or variable.dtype != tf.float32 or elements < _FEWEST_ELEMENTS:
            return False
        return bool(_LEAST_SAVING * self._settings.rank * sum(_as_matrix(variable)) <= elements)

    def _state(self, variable: tf.Variable, wire: Wire) -> _State:
        if variable.ref() not in self._states:
            rows, columns = _as_matrix(variable)
            self._states[variable.ref()] = _State(
                local_variable(lambda: tf.zeros([rows, columns]), wire.device),
                local_variable(lambda: _random_directions(columns, self._settings.rank), wire.device),
            )
        return self._states[variable.ref()]


def _as_matrix(variable: tf.Variable) -> tuple[int, int]:
    return variable.shape[:-1].num_elements(), variable.shape[-1]


def _random_directions(length: int, count: int) -> tf.Tensor:
    """The same on every device, and no draw on the script's random numbers."""
    return tf.random.stateless_normal([length, count], seed=[length, count])


def _orthonormal(matrix: tf.Tensor) -> tf.Tensor:
    """Return an orthonormal basis of a tall matrix's columns, with zeros for directions that they lack.

    Working on the small Gram matrix takes two passes over the tall one at any rank.
    """
    wide = tf.cast(matrix, tf.float64)
    gram = tf.matmul(wide, wide, transpose_a=True)
    # The decomposition raises on NaN. The product below still passes the matrix's own NaN on.
    squares, directions = tf.linalg.eigh(tf.where(tf.math.is_finite(gram), gram, tf.zeros_like(gram)))
    present = squares > 1e-12 * tf.reduce_max(squares)
    scales = tf.where(present, tf.math.rsqrt(squares), tf.zeros_like(squares))
    return tf.cast(tf.matmul(wide, directions * scales), tf.float32)


def _remember(state: _State, owed: tf.Tensor, sent: tf.Tensor, right: tf.Tensor, devices: int) -> None:
    state.error.assign(owed, read_value=False)
    # error -= sent / devices, in place and in one pass.
    tf.raw_ops.ResourceApplyGradientDescent(var=state.error.handle, alpha=1 / devices, delta=sent)
    # A direction that has died out would stay zero for ever.
    peaks = tf.reduce_max(tf.abs(right), axis=0)
    state.right.assign(tf.where(peaks > 1e-30, right / peaks, _random_directions(*right.shape)))
