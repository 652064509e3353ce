"""What every method provides. An instance serves one device's variables, and holds the state for them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import tensorflow as tf

from disttrain_trainer.exchange import sparse
from disttrain_trainer.exchange.gradients import Gradient
from disttrain_trainer.protocol.exchange_settings import Settings
from disttrain_trainer.runtime.channel import Channel
from disttrain_trainer.runtime.internals import Internals


class Method(ABC):
    """All but `name`, `reason` and `restart` run while a step is traced, and only add to its graph."""

    takes_factors = True
    """Whether `sum` is given the factors of gradients that have them."""

    def __init__(self, internals: Internals, settings: Settings, variables: Sequence[tf.Variable]) -> None:
        self._internals = internals
        self._settings = settings
        self._variables = variables

    def name(self) -> str:
        """The method to name in the report."""
        return self._settings.method

    def reason(self) -> str | None:
        """Why it is that one, if the job named none."""
        return "It is the default, and keeps the mathematics." if self._settings.by_default else None

    def begin(self, sources: Sequence[tf.Tensor]) -> None:  # noqa: B027
        """Comes before a step's buckets. Once all of `sources` exist, the backward pass has ended."""

    @abstractmethod
    def sum(self, bucket: Sequence[Gradient], channel: Channel) -> list[tf.Tensor]:
        """Return what the device's optimizer applies in place of the sums of `bucket` over all devices."""

    def sum_slices(
        self, slices: tf.IndexedSlices, variable: tf.Variable, channel: Channel
    ) -> tf.IndexedSlices:
        return sparse.add_up(self._internals, slices, variable, channel)

    def accompany(self, first_gradient: tf.Tensor, channel: Channel) -> Sequence[tf.Tensor]:
        """Exchange something besides gradients, once a step, and return what arrives."""
        return ()

    def restart(self) -> None:  # noqa: B027
        """Outside a graph: make what must be alike on all devices so, because one may have joined."""

    def observe(self, now: tf.Tensor, waited: tf.Tensor, channel: Channel) -> None:  # noqa: B027
        """Learn when this step's exchange ended, and for how many seconds it held the step up."""
