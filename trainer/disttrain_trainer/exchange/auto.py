"""Tries ever stronger methods while the exchange holds the step up, and keeps the last one that helped.

It decides inside the graph, on timings that the workers have agreed on, so all switch on the same step and
nothing is traced again. Where the exchange is no bottleneck, no lossy step is ever taken.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.exchange.exact import Exact
from disttrain_trainer.exchange.fp16 import Fp16
from disttrain_trainer.exchange.gradients import Gradient
from disttrain_trainer.exchange.low_rank import LowRank
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.runtime.channel import Channel

LADDER: dict[str, type[Method]] = {"exact": Exact, "fp16": Fp16, "lowRank": LowRank}
TRIAL_STEPS = 6
# The exchange is a bottleneck if it takes this share of a step, and longer than latency alone explains.
BOTTLENECK_SHARE = 0.2
BOTTLENECK_SECONDS = 0.02
# A stronger method has helped if its step takes at most this much of the best one's so far.
HELPED_RATIO = 0.9


class Auto(Method):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ladder = [method(*arguments) for method in LADDER.values()]
        self._initial: list[tuple[tf.Variable, float]] = []
        self._rung = self._number(0)
        self._steps_left = self._number(TRIAL_STEPS)
        self._last_end = self._number(0)
        # The quickest of a trial's steps is the one least disturbed by warm-up and by other work. The wait
        # is that step's too: a slow backward pass hides the link, so the shortest wait would mislead.
        self._step = self._number(math.inf)
        self._wait = self._number(math.inf)
        self._best_rung = self._number(0)
        self._best_step = self._number(math.inf)

    def name(self) -> str:
        return list(LADDER)[int(self._rung.numpy())]

    def restart(self) -> None:
        for method in self._ladder:
            method.restart()
        for variable, initial in self._initial:
            variable.assign(initial)

    def sum(self, bucket: Sequence[Gradient], channel: Channel) -> list[tf.Tensor]:
        branches = [functools.partial(method.sum, bucket, channel) for method in self._ladder]
        return channel.branch(tf.cast(self._rung, tf.int32), branches)

    def observe(self, now: tf.Tensor, waited: tf.Tensor, channel: Channel) -> None:
        def time_step() -> None:
            step = now - self._last_end
            self._wait.assign(tf.where(step < self._step, waited, self._wait))
            self._step.assign(tf.minimum(self._step, step))
            self._last_end.assign(now)
            tf.cond(self._steps_left.assign_sub(1) > 0, lambda: None, lambda: self._end_trial(channel))

        tf.cond(self._steps_left > 0, time_step, lambda: None)

    def _end_trial(self, channel: Channel) -> None:
        # The worker that waits least is the one that the others wait for: its wait is the network's alone.
        with tf.device(channel.device):
            agreed = channel.max(tf.stack([self._step, -self._wait]))
        step, wait = agreed[0], -agreed[1]

        helped = step < HELPED_RATIO * self._best_step
        self._best_rung.assign(tf.where(helped, self._rung, self._best_rung))
        self._best_step.assign(tf.where(helped, step, self._best_step))

        bottleneck = wait > tf.maximum(BOTTLENECK_SHARE * step, BOTTLENECK_SECONDS)
        go_on = bottleneck & (self._rung < len(LADDER) - 1)
        self._rung.assign(tf.where(go_on, self._rung + 1, self._best_rung))
        self._steps_left.assign(tf.cast(go_on, tf.float64) * TRIAL_STEPS)
        self._step.assign(math.inf)
        self._wait.assign(math.inf)

    def _number(self, initial: float) -> tf.Variable:
        variable = self._internals.local_variable(lambda: tf.constant(initial, tf.float64))
        self._initial.append((variable, initial))
        return variable
