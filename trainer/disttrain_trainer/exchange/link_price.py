"""How much arithmetic it is worth to send one number less, learnt from the steps themselves.

The low price pays on any link. The high one is tried only while the exchange holds the step up, and is kept
only while it makes the step shorter. All devices decide on the same figures, so they decide alike.
"""

from __future__ import annotations

import tensorflow as tf

from disttrain_trainer.runtime.internals import Internals

# In operations: what a core does while gRPC handles a number, and while a slow link carries one.
LOW, HIGH = 400.0, 8000.0
# The exchange holds the step up if so much of the time from the forward pass to the last sum is a wait.
_HELD_UP_SHARE = 0.3
# The quickest of a few steps is the one least disturbed by other work.
_STEPS = 4
# At each step the price that is not in use seems a little better, so that it is tried again in time.
_FORGETTING = 0.999


class LinkPrice:
    def __init__(self, internals: Internals) -> None:
        self._internals = internals
        # The latest seconds from the forward pass to the last sum, at the low and at the high price; and the
        # waits within the first. They start at zero, which gives each price its first few steps.
        self._seconds = internals.local_variable(lambda: tf.zeros([3, _STEPS], tf.float64))
        self._decided: tuple[tf.Tensor, tf.Tensor] | None = None

    def evidence(self) -> tf.Tensor:
        return tf.reduce_min(self._seconds, 1)

    def decide(self, evidence: tf.Tensor) -> tf.Tensor:
        """Return this step's price, from the largest of all devices' evidence."""
        low, high, wait = tf.unstack(evidence, 3)
        is_high = (wait > _HELD_UP_SHARE * low) & (high < low)
        self._decided = is_high, self._internals.time_after([evidence])
        return tf.where(is_high, tf.constant(HIGH, tf.float64), LOW)

    def observe(self, now: tf.Tensor, waited: tf.Tensor) -> None:
        """Learn when this step's exchange ended, and for how many seconds it held the step up."""
        if self._decided is None:
            return
        (is_high, began), self._decided = self._decided, None
        before = self._seconds.read_value()
        learnt = tf.concat([before[:, 1:], [[now - began], [now - began], [waited]]], 1)
        is_measured = tf.not_equal(is_high, [[True], [False], [True]])
        self._seconds.assign(tf.where(is_measured, learnt, _FORGETTING * before), read_value=False)
