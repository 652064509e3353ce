"""Sums an embedding's gradient, which has a row for each id that was looked up, repeats included.

Adding up the rows of equal ids first sends less, and with many devices the whole table sends less still. But
clipping, and Keras 3's Adam, square each row before they add them, and would then reach another model. So
rows are added only where the finished graph shows that nothing can tell.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from disttrain_trainer.runtime import graphs
from disttrain_trainer.runtime.channel import Channel, Rows, count_rows, padded_rows
from disttrain_trainer.runtime.internals import Internals

# The operations that add up rows by id, and which of their inputs are the rows. The ids are always input 1.
_ADDS_ROWS = {"UnsortedSegmentSum": 0, "ResourceScatterAdd": 2, "ResourceScatterSub": 2}


def gather(slices: tf.IndexedSlices, channel: Channel) -> tf.IndexedSlices:
    """Return all devices' rows, as TensorFlow does."""
    ids = tf.cast(slices.indices, tf.int64)
    rows, _ = _agree(ids, False, channel)
    return _like(slices, *_gather(ids, slices.values, rows, channel))


def add_up(
    internals: Internals, slices: tf.IndexedSlices, variable: tf.Variable, channel: Channel
) -> tf.IndexedSlices:
    """Return what has the effect of all devices' rows, by the way that sends least."""
    graph, table_rows = tf.compat.v1.get_default_graph(), variable.shape[0]
    with tf.device("CPU:0"):
        may_add = tf.identity(False)
    all_ids = tf.cast(slices.indices, tf.int64)
    ids, values = tf.cond(may_add, lambda: _by_id(all_ids, slices.values), lambda: (all_ids, slices.values))
    rows, all_may_add = _agree(ids, may_add, channel)
    with tf.device("CPU:0"):
        as_table = all_may_add & (
            tf.cast(rows.padded, tf.int64) * tf.cast(channel.size, tf.int64) >= 2 * table_rows
        )
    ways = [lambda: _gather(ids, values, rows, channel), lambda: _sum_table(ids, values, table_rows, channel)]
    total = _like(slices, *channel.branch(as_table, ways))

    def complete() -> None:
        if _is_only_added_up(total):
            with graph.as_default(), tf.device("CPU:0"):
                internals.set_input(may_add.op, 0, tf.constant(True))

    graphs.when_traced(graph, complete)
    return total


def _agree(ids: tf.Tensor, may_add: tf.Tensor | bool, channel: Channel) -> tuple[Rows, tf.Tensor]:
    """Graphs may differ between workers, as when only the first logs a norm."""
    with tf.device("CPU:0"):
        own_rows = count_rows([ids])[0]
        own = tf.stack([own_rows, 1 - tf.cast(may_add, tf.float64)])
    agreed = channel.max(own)
    with tf.device("CPU:0"):
        return padded_rows(own_rows, agreed[0]), tf.equal(agreed[1], 0)


def _like(slices: tf.IndexedSlices, ids: tf.Tensor, values: tf.Tensor) -> tf.IndexedSlices:
    return tf.IndexedSlices(tf.identity(values), tf.cast(ids, slices.indices.dtype), slices.dense_shape)


def _by_id(ids: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    distinct, places = tf.unique(ids)
    return distinct, tf.math.unsorted_segment_sum(values, places, tf.size(distinct))


def _gather(ids: tf.Tensor, values: tf.Tensor, rows: Rows, channel: Channel) -> list[tf.Tensor]:
    ids, values = channel.gather(ids, rows, padding=-1), channel.gather(values, rows)
    real = tf.where(ids >= 0)[:, 0]
    return [tf.gather(ids, real), tf.gather(values, real)]


def _sum_table(ids: tf.Tensor, values: tf.Tensor, table_rows: int, channel: Channel) -> list[tf.Tensor]:
    """Rows that no device looked up are left out again, since some optimizers leave those as they are."""
    own = [
        tf.math.unsorted_segment_sum(rows, ids, table_rows)
        for rows in (values, tf.ones_like(ids, values.dtype))
    ]
    table, lookups = channel.sum(own)
    used = tf.where(lookups > 0)[:, 0]
    return [used, tf.gather(table, used)]


def _is_only_added_up(slices: tf.IndexedSlices) -> bool:
    of_rows, of_ids = set(_uses(slices.values)), set(_uses(slices.indices))
    adds = {op for op, place in of_rows if op is not None and _ADDS_ROWS.get(op.type) == place}
    return len(adds) == len(of_rows) and of_ids == {(op, 1) for op in adds}


def _uses(tensor: tf.Tensor) -> Iterator[tuple[Any, int]]:
    """Yield each operation and input that `tensor` reaches, through scaling and renumbering.

    None stands for whoever calls the graph.
    """
    if any(tensor is output for output in tensor.graph.outputs):
        yield None, 0
    for op in tensor.consumers():
        for place in (place for place, given in enumerate(op.inputs) if given is tensor):
            if op.type == "Unique":
                yield from _uses(op.outputs[1])
            elif _only_scales(op, place):
                yield from _uses(op.outputs[0])
            else:
                yield op, place


def _only_scales(op: Any, place: int) -> bool:
    if op.type == "Cast":
        return bool(op.inputs[0].dtype.is_floating == op.outputs[0].dtype.is_floating)
    if op.type == "Mul" or (op.type == "RealDiv" and place == 0):
        return bool(op.outputs[0].dtype.is_floating and op.inputs[1 - place].shape.rank == 0)
    return op.type in ("Identity", "Neg")
