"""The default on GPUs, where `exact` was never measured: it proves itself in the first steps, or gives way.

Its rival sends every gradient whole once the backward pass has ended, as TensorFlow does. The verdict is
reached inside the graph, on figures that the workers have agreed on, so all switch on the same step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.exchange.exact import Exact
from disttrain_trainer.exchange.gradients import Gradient
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.runtime.channel import Channel

_WHOLE, _EXACT, _BOTH = range(3)
_BLOCK = 4
# By step. In the first two, both run and their sums are compared; the rival's are applied.
SCHEDULE = [_BOTH] * 2 + [way for way in (_EXACT, _WHOLE, _WHOLE, _EXACT) for _ in range(_BLOCK)]
# Of a tensor's largest sum. A GPU multiplies float32 with ten bits of precision.
_TOLERANCE = 1e-2
_PROVING, _PROVEN, _SLOWER, _DIFFERENT, _UNTIMED = range(5)
_REASONS = (
    "The default, exact, is on trial in the first steps.",
    "It is the default, and in the first steps gave the same sums as TensorFlow's way, in no more time.",
    "The default, exact, was slower in the first steps.",
    "The default, exact, gave other sums in the first steps. None of them was applied.",
    "The default, exact, cannot be timed, because the script asks for deterministic operations.",
)


def is_needed(devices: Sequence[str]) -> bool:
    return any("GPU" in device.upper() for device in devices)


class Trial(Method):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._exact = Exact(*arguments)
        self._step, self._verdict, self._differences, self._last_end, self._excess_seconds = self._state = [
            self._internals.local_variable(lambda: tf.zeros([], tf.float64)) for _ in range(5)
        ]
        self.restart()
        self._way: tf.Tensor
        self._backward_end: tf.Tensor

    def name(self) -> str:
        return "exact" if self._verdict.numpy() == _PROVEN else "native"

    def reason(self) -> str:
        return _REASONS[int(self._verdict.numpy())]

    def restart(self) -> None:
        with tf.init_scope():
            for variable in self._state:
                variable.assign(0)
            self._verdict.assign(_UNTIMED if self._internals.is_deterministic() else _PROVING)

    def begin(self, sources: Sequence[tf.Tensor]) -> None:
        with tf.device("CPU:0"):
            planned = tf.gather(SCHEDULE, tf.minimum(tf.cast(self._step, tf.int32), len(SCHEDULE) - 1))
            decided = tf.where(tf.equal(self._verdict, _PROVEN), _EXACT, _WHOLE)
            self._way = tf.where(tf.equal(self._verdict, _PROVING), planned, decided)
            with tf.control_dependencies(sources):
                self._backward_end = tf.identity(self._way)

    def sum(self, bucket: Sequence[Gradient], channel: Channel) -> list[tf.Tensor]:
        def whole() -> list[tf.Tensor]:
            with tf.control_dependencies([tf.identity(self._backward_end)]):
                return channel.sum([tf.identity(gradient.whole()) for gradient in bucket])

        def exact() -> list[tf.Tensor]:
            return self._exact.sum(bucket, channel)

        def both() -> list[tf.Tensor]:
            trusted = whole()
            differ = tf.reduce_any(list(map(_differ, trusted, exact())))
            with tf.device("CPU:0"):
                self._differences.assign_add(tf.cast(differ, tf.float64), read_value=False)
            return trusted

        return channel.branch(self._way, [whole, exact, both])

    def observe(self, now: tf.Tensor, waited: tf.Tensor, channel: Channel) -> None:
        def time_step() -> None:
            # A block's first step is not timed: a GPU may still be busy with the block before.
            signs = [
                float(number % _BLOCK != 2) * {_EXACT: 1, _WHOLE: -1, _BOTH: 0}[way]
                for number, way in enumerate(SCHEDULE)
            ]
            sign = tf.gather(tf.constant(signs, tf.float64), tf.cast(self._step, tf.int32))
            self._excess_seconds.assign_add(sign * (now - self._last_end))
            self._last_end.assign(now)
            step = self._step.assign_add(1)
            is_due = tf.equal(step, SCHEDULE.count(_BOTH)) | tf.equal(step, len(SCHEDULE))
            tf.cond(is_due, lambda: self._judge(channel), lambda: None)

        tf.cond(tf.equal(self._verdict, _PROVING), time_step, lambda: None)

    def _judge(self, channel: Channel) -> None:
        with tf.device(channel.device):
            agreed = channel.max(tf.stack([self._differences, self._excess_seconds]))
        by_speed = tf.where(self._step < len(SCHEDULE), _PROVING, tf.where(agreed[1] > 0, _SLOWER, _PROVEN))
        self._verdict.assign(tf.cast(tf.where(agreed[0] > 0, _DIFFERENT, by_speed), tf.float64))


def _differ(trusted: tf.Tensor, tried: tf.Tensor) -> tf.Tensor:
    """Sums that have overflowed, as under a loss scale that is still settling, say nothing."""
    trusted, tried = tf.cast(trusted, tf.float32), tf.cast(tried, tf.float32)
    is_close = tf.reduce_all(tf.abs(tried - trusted) <= _TOLERANCE * tf.reduce_max(tf.abs(trusted)))
    return tf.reduce_all(tf.math.is_finite(trusted)) & ~is_close
