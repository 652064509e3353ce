"""The synchronous trainers of a job, joined by TensorFlow's own collectives.

Graphs read the group's rank, size and generation as tensors, so one trace serves every membership. The
methods here exchange small Python values between the workers' hosts; they block, and all workers must call
them in the same order. `channel` gives a device its collectives inside a graph.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from disttrain_trainer.protocol.constants import COLLECTIVES_ENDED
from disttrain_trainer.runtime import graphs
from disttrain_trainer.runtime.channel import Channel, instance_key
from disttrain_trainer.runtime.internals import Internals
from disttrain_trainer.runtime.serialization import from_bytes, to_bytes

# Far above the group keys that TensorFlow counts up from 1. Each generation has one for hosts, one for
# devices.
_FIRST_GROUP_KEY, _KEYS_A_GROUP = 1 << 30, 1 << 22
_CHUNK_WORDS = 8 << 20
_RING_LANES = 9
Result = TypeVar("Result")
_serials = itertools.count()


class Transport(NamedTuple):
    """How this worker's devices reach their peers."""

    devices: Sequence[str]
    hint: str = "ring"
    """TensorFlow's `communication_hint`: "ring" or "nccl"."""
    timeout: float = 0
    ordering_tokens: Sequence[Any] | None = None
    """For each device, the resource by which TensorFlow keeps its own collectives in program order."""
    native_sum: Callable[[Sequence[Any]], list[Any]] | None = None
    """The strategy's own all-reduce of a replica's gradients."""


class WorkerGroup:
    def __init__(self, internals: Internals, transport: Transport, rank: int = 0, size: int = 1) -> None:
        self.transport = transport
        self.devices = transport.devices
        self.rank, self.size, self.generation = rank, size, 0
        self._internals = internals
        self._first_key = _FIRST_GROUP_KEY + next(_serials) % 256 * _KEYS_A_GROUP
        self._membership = internals.local_variable(lambda: tf.constant(self._numbers()))
        # NCCL needs all of a device's collectives in one order.
        lanes = 1 if transport.hint == "nccl" else _RING_LANES
        self._lanes = [
            [internals.local_variable(lambda: tf.zeros([]), device) for _ in range(lanes)]
            for device in self.devices
        ]
        for own, token in zip(self._lanes, transport.ordering_tokens or ()):
            own[0] = token
        self._ring_order: list[int] | None = None
        self.on_loss: Callable[[], None] | None = None
        """Set where training survives the loss of a member."""
        self.is_whole = True
        """Whether all members are known to be at the same point."""

    def __deepcopy__(self, memo: Any) -> WorkerGroup:
        """An Estimator copies its strategy, and the copy has the same workers."""
        return self

    @property
    def replicas(self) -> int:
        return self.size * len(self.devices)

    def configure(self, rank: int, size: int, generation: int) -> None:
        """Take a place in a new generation. Collectives of different generations never meet."""
        self.rank, self.size, self.generation, self._ring_order = rank, size, generation, None
        self._membership.assign(self._numbers())

    def abort(self, why: str) -> None:
        self._internals.abort_collectives(f"{COLLECTIVES_ENDED}: {why}")

    def try_to(self, work_together: Callable[[], Result]) -> Result | None:
        """Where training survives the loss of a member, return None in place of failing with it."""
        if self.on_loss is None:
            return work_together()
        try:
            return work_together() if self.is_whole else None
        except tf.errors.OpError as error:
            if not is_peer_failure(error):
                raise
            self.on_loss()
            return None

    def channel(self, device: int) -> Channel:
        """Return the collectives of a local device, for use in the graph that is being traced."""
        graph = tf.compat.v1.get_default_graph()
        opened = graphs.notes(graph).setdefault("channels", {})
        opened[device] = serial = opened.get(device, 0) + 1
        with tf.device(None), tf.device("CPU:0"):
            first_replica, replicas, group_key = tf.unstack(self._membership)
            replica = first_replica + device
        options = {
            "group_size": replicas,
            "group_key": group_key,
            "communication_hint": self.transport.hint,
            "timeout_seconds": self.transport.timeout,
        }
        lanes = [getattr(token, "handle", token) for token in self._lanes[device]]
        return Channel(self.devices[device], replica, serial, options, lanes)

    def maximum(self, values: Sequence[int], timeout: float = 0) -> list[int]:
        """Return the largest of each of the workers' 32-bit integers."""
        if self.size == 1:
            return list(values)
        options = {"merge_op": "Max", "final_op": "Id", "timeout_seconds": timeout or self.transport.timeout}
        result = self._on_host(tf.raw_ops.CollectiveReduceV2, np.array(values, np.int32), **options)
        return list(result.tolist())

    def gather(self, value: Any) -> list[Any]:
        """Return every worker's value, by rank."""
        if self.size == 1:
            return [value]
        rows = self._on_host(tf.raw_ops.CollectiveGatherV2, self._pack([(self.rank, value)]))
        found = [_unpack(row) for row in rows]
        self._ring_order = [rank for rank, _ in found]
        return [value for _, value in sorted(found, key=lambda pair: pair[0])]

    def all_to_all(self, values: Sequence[Any]) -> list[Any]:
        """Send `values[r]` to the worker of rank r. Return what each worker sent here, by rank."""
        if self.size == 1:
            return list(values)
        if self._ring_order is None:
            self.gather(None)
        outgoing = self._pack([(self.rank, values[rank]) for rank in self._ring_order or ()])
        found = map(_unpack, self._on_host(tf.raw_ops.CollectiveAllToAllV2, outgoing))
        return [value for _, value in sorted(found, key=lambda pair: pair[0])]

    def broadcast(self, value: Any, root: int = 0) -> Any:
        """Return the value of the worker of rank `root`."""
        if self.size == 1:
            return value
        (words,) = self._pack([value if self.rank == root else None])
        for start in range(0, len(words), _CHUNK_WORDS):
            chunk = words[start : start + _CHUNK_WORDS]
            with tf.device(None), tf.device("CPU:0"):
                options = self._host_options("broadcast", chunk.shape)
                if self.rank == root:
                    tf.raw_ops.CollectiveBcastSendV2(input=chunk, **options)
                else:
                    chunk[:] = tf.raw_ops.CollectiveBcastRecvV2(shape=chunk.shape, T=tf.int32, **options)
        return value if self.rank == root else _unpack(words)

    def _numbers(self) -> list[int]:
        return [self.rank * len(self.devices), self.replicas, self._group_key() + 1]

    def _group_key(self) -> int:
        return self._first_key + 2 * self.generation % _KEYS_A_GROUP

    def _pack(self, values: Sequence[Any]) -> Any:
        """Return a row of 32-bit words for each value. All workers' rows are equally long."""
        encoded = [to_bytes(value) for value in values]
        (longest,) = self.maximum([max(map(len, encoded)) // 4 + 1])
        # An instance key is bound to one shape for good, so lengths are rounded up to a few.
        granule = 1 << max(longest.bit_length() - 4, 6)
        rows = np.zeros([len(values), -(-longest // granule) * granule], np.int32)
        for row, data in zip(rows, encoded):
            row.view(np.uint8)[: len(data)] = np.frombuffer(data, np.uint8)
        return rows

    def _on_host(self, operation: Any, array: Any, **attributes: Any) -> Any:
        with tf.device(None), tf.device("CPU:0"):
            options = self._host_options(operation.__name__, array.shape)
            return operation(input=array, ordering_token=[], **{**options, **attributes}).numpy()

    def _host_options(self, operation: str, shape: tuple[int, ...]) -> dict[str, Any]:
        return {
            "group_size": self.size,
            "group_key": self._group_key(),
            "instance_key": instance_key(operation, shape),
            "timeout_seconds": self.transport.timeout,
        }


def is_peer_failure(error: BaseException) -> bool:
    """Whether `error` says that a collective lost a peer, and not that the script's own code is wrong."""
    lost = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
    text = str(error) if isinstance(error, tf.errors.OpError) else ""
    is_aborted = "Collective ops is aborted" in text or COLLECTIVES_ENDED in text
    return is_aborted or (isinstance(error, lost) and "Collective" in text)


def _unpack(words: Any) -> Any:
    return from_bytes(words.view(np.uint8).data)
