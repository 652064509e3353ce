"""Adds timestamps to a traced graph, around the operations that wait for input or for peers.

The script's own operations keep their order and their results, and no collective is added. The waits are
summed in a table that is found by name and makes itself, so the graph captures nothing new and can still be
saved. Python reads the table once a second, and never waits for a device to do so.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.runtime.channel import awaitable
from disttrain_trainer.runtime.graphs import causes, is_inlined, live_operations
from disttrain_trainer.runtime.internals import Internals

_INPUT, _EXCHANGE = 0, 1
# Graphs that run at once, as a function and its loop's body do, must not add to the same pair of keys.
_KEYS = 128
_first_keys = itertools.cycle(range(0, _KEYS, 2))


def add(internals: Internals, graph: Any, inputs: set[Any], exchanges: set[Any]) -> None:
    """Have each run of `graph` add its waits in the operations `inputs` and `exchanges` to the table."""
    live = live_operations(graph)
    created = {op: position for position, op in enumerate(graph.get_operations())}
    input_rounds, _ = _rounds(live, inputs, created)
    exchange_rounds, level = _rounds(live, exchanges, created)
    gathered = [cause for op in graph.control_outputs if op.type == "NoOp" for cause in op.control_inputs]
    side_effects = [op for op in (*graph.control_outputs, *gathered) if op not in exchanges]
    waits: dict[int, list[Any]] = {}
    with graph.as_default(), tf.name_scope("disttrain"), tf.device(None), tf.device("/CPU:0"):
        for ops in input_rounds:
            began = _after(causes(ops[0]))
            internals.set_control_inputs(ops[0], [*ops[0].control_inputs, began.op])
            waits.setdefault(_INPUT, []).append(_finish(internals, ops) - began)
        earlier: list[Any] = []
        for number, ops in enumerate(exchange_rounds):
            # Scalars, such as metrics, that follow the gradients travel while the update is computed.
            ops = [op for op in ops if not _is_scalar(op)] or ops
            # Only what the exchange adds to the step counts: it begins when there is nothing else to do.
            work = [awaitable(tensor).op for op in ops for tensor in op.inputs if tensor.op not in exchanges]
            work += [cause for op in ops for cause in op.control_inputs if cause not in exchanges]
            work += [op for op in side_effects if level[op] <= number]
            began = _after([*work, *earlier])
            ended = _finish(internals, ops)
            earlier = [ended.op]
            # A round that other work hides ends before it begins. Holding its results back until then
            # would keep the next round from overlapping with that work.
            waits.setdefault(_EXCHANGE, []).append(tf.nn.relu(ended - began))
        if waits:
            first_key = next(_first_keys)
            table, keys = _table(), tf.constant([first_key + kind for kind in waits], tf.int64)
            seconds = tf.stack([tf.add_n(parts) for parts in waits.values()])
            with tf.control_dependencies([seconds]):
                sums = _find(table, keys) + seconds
            graph.control_outputs.append(
                tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=keys, values=sums)
            )


def totals() -> list[float]:
    """Return the seconds that all graphs have waited so far: for input, and for peers."""
    seconds: list[float] = memoryview(_reader()()).tolist()  # type: ignore[assignment]
    return [sum(seconds[_INPUT::2]), sum(seconds[_EXCHANGE::2])]


@functools.lru_cache(maxsize=None)
def _reader() -> Callable[[], Any]:
    with tf.device(None), tf.device("/CPU:0"):
        return functools.partial(_find, _table(), tf.range(_KEYS, dtype=tf.int64))


def _table() -> Any:
    return tf.raw_ops.MutableHashTableV2(
        key_dtype=tf.int64, value_dtype=tf.float64, shared_name="disttrain_waits"
    )


def _find(table: Any, keys: Any) -> Any:
    return tf.raw_ops.LookupTableFindV2(
        table_handle=table, keys=keys, default_value=tf.constant(0, tf.float64)
    )


def _rounds(
    live: list[Any], waiting: set[Any], created: dict[Any, int]
) -> tuple[list[list[Any]], dict[Any, int]]:
    """Group the `waiting` operations that have no other work between them, and number every op's round."""
    level: dict[Any, int] = {}
    rounds: dict[int, list[Any]] = {}
    for op in live:
        waits = op in waiting
        by_value = [level[tensor.op] + (tensor.op in waiting) for tensor in op.inputs]
        # One collective that is merely ordered after another belongs to the same round.
        by_order = [level[cause] + (cause in waiting and not waits) for cause in op.control_inputs]
        level[op] = max([0, *by_value, *by_order])
        if waits:
            rounds.setdefault(level[op], []).append(op)
    return [sorted(rounds[number], key=created.__getitem__) for number in sorted(rounds)], level


def _is_scalar(op: Any) -> bool:
    return all(tensor.shape.num_elements() == 1 for tensor in op.outputs)


def _alias(tensor: Any) -> Any:
    with tf.device(None), tf.device(tensor.device or None):
        return tf.identity(tensor)


def _after(ops: Sequence[Any]) -> Any:
    with tf.control_dependencies(list(dict.fromkeys(ops))):
        return tf.timestamp()


def _finish(internals: Internals, ops: list[Any]) -> Any:
    """Return when `ops` ended. What follows waits for the timestamp, which could else queue behind it."""
    last = ops[-1]
    uses = [(tensor, tensor.consumers()) for tensor in last.outputs]
    results = [tensor for op in ops for tensor in op.outputs if tensor.consumers()]
    ended = _after([*(awaitable(tensor).op for tensor in results), *(op for op in ops if not is_inlined(op))])
    for tensor, consumers in uses:
        # Through an Identity, since a control edge on the consumer itself would keep it from being fused.
        with tf.control_dependencies([ended]):
            gated = _alias(tensor)
        for consumer in consumers:
            for position, given in enumerate(list(consumer.inputs)):
                if given is tensor:
                    internals.set_input(consumer, position, gated)
    return ended
