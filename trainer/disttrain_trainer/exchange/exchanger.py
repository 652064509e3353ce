"""Runs a method over the gradients of one list of variables, on each of this worker's devices, and times it.

Each bucket depends only on its own gradients and on the bucket before it in its lane, so it leaves while the
backward pass goes on. Its variables can be updated as soon as its sum arrives.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.exchange import factors, sparse, trial
from disttrain_trainer.exchange.auto import LADDER, Auto
from disttrain_trainer.exchange.gradients import Gradient, buckets, size
from disttrain_trainer.exchange.link_price import LinkPrice
from disttrain_trainer.exchange.meter import Meter
from disttrain_trainer.exchange.method import Method
from disttrain_trainer.exchange.periodic import Periodic
from disttrain_trainer.protocol.exchange_settings import Settings
from disttrain_trainer.runtime import state
from disttrain_trainer.runtime.channel import Channel, awaitable
from disttrain_trainer.runtime.group import WorkerGroup
from disttrain_trainer.runtime.internals import Internals

_METHODS: dict[str, type[Method]] = {**LADDER, "periodic": Periodic, "auto": Auto}
# The update of a tensor this large waits for the backward pass, to whose peak of memory the optimizer's
# temporary tensors would add.
_HELD_BYTES = 32 << 20


class Exchanger:
    def __init__(
        self,
        internals: Internals,
        settings: Settings,
        group: WorkerGroup,
        variables: Sequence[Any],
        meter: Meter,
    ) -> None:
        self._internals, self._group, self._meter = internals, group, meter
        self._variables = list(zip(*map(state.copies, variables)))
        is_on_trial = settings.by_default and trial.is_needed(group.devices)
        method = trial.Trial if is_on_trial else _METHODS.get(settings.method)
        self._methods = [method(internals, settings, own) for own in self._variables] if method else []
        self._prices = [LinkPrice(internals) for _ in self._methods]
        if method:
            meter.watch(self._methods[0])
        # An eager collective blocks, so one device's would wait for ever for the next device's.
        self._sum_in_graph = tf.function(self._sum_on_all_devices, autograph=False, reduce_retracing=True)
        self._average_in_graph = tf.function(self._average, autograph=False)
        self._synchronized_at = self._met_at = self._meetings = 0
        self.is_overwritten = False

    def sum(self, device: int, gradients: Sequence[Any]) -> list[Any]:
        """In a graph, return one device's gradients summed over the devices of all workers."""
        if not self._methods:
            return self._sum_natively(device, gradients)
        channel = self._group.channel(device)
        method, variables = self._methods[device], self._variables[device]
        with tf.device(channel.device), tf.name_scope("disttrain_exchange"):
            own = _sources(gradients, variables)
            method.begin(own)
            sums = _sum_by_bucket(method, self._prices[device], gradients, variables, channel)
            besides = method.accompany(own[-1], channel)
            ready = self._internals.time_after(own)
            done = self._internals.time_after([*_sources(sums, variables), *besides])
            with tf.device("CPU:0"):
                # A ring leaves the worker once, so only one device's bytes count.
                if not device:
                    self._meter.add_bytes(channel.sent_bytes())
                    self._meter.add_seconds(done - ready)
                self._prices[device].observe(done, done - ready)
                method.observe(done, done - ready, channel)
            with tf.control_dependencies([tf.group(own)]):
                return [tf.identity(total) if _is_held(total) else total for total in sums]

    def sum_on_all_devices(self, by_device: Sequence[Sequence[Any]]) -> list[list[Any]]:
        sums: list[list[Any]] = (self._sum_in_graph if tf.executing_eagerly() else self._sum_on_all_devices)(
            by_device
        )
        return sums

    def next_meeting(self) -> str | None:
        """Name a new barrier, alike on all workers; None if no weight has changed since the last."""
        steps = self._local_steps()
        if steps in (self._met_at, self._synchronized_at) and not self.is_overwritten:
            return None
        self._meetings = self._meetings + 1 if steps == self._met_at else 0
        self._met_at = steps
        return f"{steps}-{self._meetings}"

    def synchronize(self) -> None:
        """Average the weights over all devices, if they have drifted apart."""
        steps = self._local_steps()
        if steps != self._synchronized_at or self.is_overwritten:
            self._group.try_to(self._average_in_graph)
            self._synchronized_at, self.is_overwritten = steps, False

    def restart(self) -> None:
        for method in self._methods:
            method.restart()
        self._synchronized_at = self._met_at = -1

    def _local_steps(self) -> int:
        method = self._methods[0]
        return int(method.steps.numpy()) if isinstance(method, Periodic) else 0

    def _average(self) -> None:
        for device, weights in enumerate(self._variables):
            channel = self._group.channel(device)
            with tf.device(channel.device):
                for bucket in buckets(weights):
                    for index, total in zip(
                        bucket, channel.sum([weights[index].value() for index in bucket])
                    ):
                        weights[index].assign(total / tf.cast(channel.size, total.dtype), read_value=False)
            if not device:
                self._meter.add_bytes(channel.sent_bytes())

    def _sum_on_all_devices(self, by_device: Sequence[Sequence[Any]]) -> list[list[Any]]:
        return [self.sum(device, gradients) for device, gradients in enumerate(by_device)]

    def _sum_natively(self, device: int, gradients: Sequence[Any]) -> list[Any]:
        """All at once, when the backward pass has ended."""
        if self._group.transport.native_sum is not None:
            return self._group.transport.native_sum(gradients)
        channel, sums = self._group.channel(device), list(gradients)
        dense = [index for index, gradient in enumerate(sums) if not isinstance(gradient, tf.IndexedSlices)]
        for dtype in dict.fromkeys(sums[index].dtype for index in dense):
            alike = [index for index in dense if sums[index].dtype == dtype]
            shaped = [_shaped(sums[index], self._variables[device][index]) for index in alike]
            for index, total in zip(alike, channel.sum(shaped)):
                sums[index] = total
        return [sparse.gather(each, channel) if isinstance(each, tf.IndexedSlices) else each for each in sums]


def _sum_by_bucket(
    method: Method, price: LinkPrice, gradients: Sequence[Any], variables: Sequence[Any], channel: Channel
) -> list[Any]:
    sums = list(gradients)
    places = [index for index, gradient in enumerate(gradients) if not isinstance(gradient, tf.IndexedSlices)]
    dense = [Gradient(variables[index], _shaped(gradients[index], variables[index])) for index in places]
    if method.takes_factors:
        dense = factors.choose(dense, price, channel)
    for bucket in buckets([gradient.variable for gradient in dense]):
        with channel.side_lane():
            for member, total in zip(bucket, method.sum([dense[member] for member in bucket], channel)):
                sums[places[member]] = total
    # In the main lane an embedding's rows, which come last, overtake the buckets that still wait.
    for index, (slices, variable) in enumerate(zip(gradients, variables)):
        if isinstance(slices, tf.IndexedSlices):
            slices.values.set_shape([None, *variable.shape[1:]])
            sums[index] = method.sum_slices(slices, variable, channel)
    return sums


def _is_held(total: Any) -> bool:
    return not isinstance(total, tf.IndexedSlices) and size(total) >= _HELD_BYTES


def _shaped(gradient: Any, variable: tf.Variable) -> tf.Tensor:
    tensor = tf.convert_to_tensor(gradient)
    tensor.set_shape(variable.shape)
    return tensor


def _sources(gradients: Sequence[Any], variables: Sequence[Any]) -> list[tf.Tensor]:
    """Return tensors that exist once `gradients` are known, without forcing a product that goes unused."""
    sources = []
    for gradient, variable in zip(gradients, variables):
        if isinstance(gradient, tf.IndexedSlices):
            sources.append(gradient.values)
            continue
        value = tf.convert_to_tensor(gradient)
        product = Gradient(variable, value).product()
        sources += [product.x, product.dy] if product and product.row_shapes else [value]
    return list(map(awaitable, sources))
