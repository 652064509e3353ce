"""Completes the graph of a divided step, once it has been traced and TensorFlow has ordered its side effects.

Values that must span all devices are only marked while the step is traced. Here they are packed into as few
collectives as their dependencies allow. Then every change of a variable is made to wait for the last
collective, so a step that loses a peer leaves the state as it was.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.runtime import graphs
from disttrain_trainer.runtime.channel import Channel, awaitable
from disttrain_trainer.runtime.internals import Internals


class Totals:
    """The values that one device combines with the others', and the tensors that the results replace."""

    def __init__(self, channel: Channel, rows_over_own: tf.Tensor) -> None:
        self.channel = channel
        self.rows_over_own = rows_over_own
        """The rows of the whole batch over those that this device computes on."""
        self.marks: dict[Any, str] = {}
        self.replacements: list[tuple[tf.Tensor, tf.Tensor, Any]] = []

    def of(self, tensor: tf.Tensor, operation: str = "Add") -> tf.Tensor:
        """Return a tensor that will hold the sum, or the "Max", of `tensor` over all devices."""
        mark = tf.identity(tensor, name="disttrain_total")
        self.marks[mark.op] = operation
        return mark

    def replace(self, old: tf.Tensor, new: tf.Tensor, apart_from: Any = None) -> None:
        """Have all that uses `old`, the backward pass included, use `new`."""
        self.replacements.append((old, new, apart_from))


def apply_replacements(
    internals: Internals, replacements: Iterable[tuple[tf.Tensor, tf.Tensor, Any]]
) -> None:
    for old, new, apart_from in replacements:
        for consumer in old.consumers():
            for index, given in enumerate(list(consumer.inputs)):
                if given is old and consumer is not apart_from:
                    internals.set_input(consumer, index, new)


def separate_devices(internals: Internals, graph: Any, devices: Sequence[Sequence[Any]]) -> None:
    """Drop the order that TensorFlow gave the side effects of different devices.

    They were traced one after another, but must run side by side to meet in a collective.
    """
    owner = {op: device for device, ops in enumerate(devices) for op in ops}
    for op, device in owner.items():
        foreign = [cause for cause in op.control_inputs if owner.get(cause, device) != device]
        if foreign:
            internals.set_control_inputs(op, [cause for cause in op.control_inputs if cause not in foreign])
            graph.control_outputs.extend(cause for cause in foreign if cause not in graph.control_outputs)


def add_totals(internals: Internals, graph: Any, devices: Sequence[Totals]) -> list[tf.Tensor]:
    """Add the collectives for the marks that the step uses, and return their results."""
    marks = {op for totals in devices for op in totals.marks}
    rounds: dict[Any, int] = {}
    for op in graphs.live_operations(graph):
        rounds[op] = max([0, *(rounds[cause] + (cause in marks) for cause in graphs.causes(op))])
    # Only the first device returns logs. The others must take part in the totals for them all the same.
    results = []
    for totals in devices:
        packs = collections.defaultdict(list)
        for (mark, operation), leading in zip(totals.marks.items(), devices[0].marks):
            if leading in rounds:
                packs[rounds[leading], operation, mark.outputs[0].dtype.name].append(mark)
        for (_, operation, _), pack in sorted(packs.items(), key=lambda item: item[0]):
            with tf.device(totals.channel.device):
                combined = totals.channel.reduce([mark.inputs[0] for mark in pack], operation, ordered=False)
            for mark, value in zip(pack, combined):
                internals.set_input(mark, 0, value)
            graph.control_outputs.append(combined[0].op)
            results.append(combined[0])
    return results


def order_collectives(internals: Internals, graph: Any) -> None:
    """Start each device's collectives in an order that all devices share, as NCCL requires."""
    live = graphs.live_operations(graph)
    collectives = {op for op in live if _holds_collective(internals, op)}
    depth: dict[Any, int] = {}
    for op in live:
        depth[op] = max([0, *(depth[cause] + (cause in collectives) for cause in graphs.causes(op))])
    last: dict[str, Any] = {}
    # The sort is stable, so collectives of equal depth keep the order in which they were traced.
    for op in sorted((op for op in graph.get_operations() if op in collectives), key=depth.__getitem__):
        device = tf.DeviceSpec.from_string(op.device).replace(job=None, replica=None, task=None).to_string()
        if device in last:
            internals.set_control_inputs(op, [*op.control_inputs, last[device]])
        last[device] = op


def defer_writes(
    internals: Internals, ops: Iterable[Any], results: Sequence[tf.Tensor]
) -> list[tuple[Any, Any]]:
    """Make those of `ops` that change variables wait for all `results`.

    Return the variables whose changes cannot wait, as a GAN's first update cannot, by handle and type.
    """
    done = tf.group(list(map(awaitable, results)))
    needed = set(graphs.ancestors([done]))
    early: dict[int, tuple[Any, Any]] = {}
    for op in ops:
        written = internals.written_variables(op)
        if written and op in needed:
            early.update((id(handle), (handle, dtype)) for handle, dtype in written)
        elif written:
            internals.set_control_inputs(op, [*op.control_inputs, done])
    return list(early.values())


def _holds_collective(internals: Internals, op: Any) -> bool:
    inner = (each for body in internals.bodies(op) for each in body.get_operations())
    return op.type.startswith("Collective") or any(_holds_collective(internals, each) for each in inner)
