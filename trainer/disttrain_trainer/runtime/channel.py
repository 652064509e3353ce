"""One device's collectives inside a graph.

Instance keys follow from what is sent and from its place in the graph, not from when it was traced: one
worker may retrace, or join late, while the others do not. Only types that NCCL takes travel.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import tensorflow as tf

from disttrain_trainer.runtime.graphs import is_inlined

NCCL_TYPES = (tf.float16, tf.float32, tf.float64, tf.int64)
"""NCCL takes int32 too, but TensorFlow refuses to all-reduce it on a GPU."""
# An instance key is bound to one shape, so a gather has a key for each number of rows that it pads to.
_KEYS_A_GATHER = 256

_taken_keys: set[int] = set()


@functools.lru_cache(maxsize=None)
def instance_key(*site: Any, span: int = 1) -> int:
    """Return the first of `span` keys that no other site uses. Gathers have the lower half of all keys."""
    key = zlib.crc32(repr(site).encode()) % (1 << 30) // span * span + (span == 1) * (1 << 30)
    while key in _taken_keys:
        key += span
    _taken_keys.add(key)
    return key


class Rows(NamedTuple):
    """The length to which all devices pad their tensors for a gather."""

    padded: tf.Tensor
    missing: tf.Tensor
    """The rows that this device adds."""
    key: tf.Tensor


def awaitable(tensor: tf.Tensor) -> tf.Tensor:
    """Return `tensor`, from an operation that does not end before it exists."""
    if not is_inlined(tensor.op):
        return tensor
    with tf.device(None), tf.device(tensor.device or None):
        return tf.identity(tensor)


def count_rows(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return the length of each tensor, as float64, but only once they exist.

    A length may be a constant, and a step whose input has run out must not start a collective.
    """
    lengths = [tf.shape(tensor)[0] for tensor in tensors]
    with tf.control_dependencies(list(map(awaitable, tensors))), tf.device(None), tf.device("CPU:0"):
        return tf.cast(tf.stack(lengths), tf.float64)


def padded_rows(own: tf.Tensor, most: tf.Tensor) -> Rows:
    """Round the most rows of any device up by less than an eighth. Works on each element of a vector too."""
    own, most = tf.cast(own, tf.int32), tf.maximum(tf.cast(most, tf.int32), 1)
    shift = tf.reduce_sum(tf.cast(most[..., None] >= [16 << power for power in range(27)], tf.int32), -1)
    granules = tf.bitwise.right_shift(most - 1, shift) + 1
    padded = tf.bitwise.left_shift(granules, shift)
    return Rows(padded, padded - own, 8 * shift + granules)


def pack(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat(
        [tensor if tensor.shape.rank == 1 else tf.reshape(tensor, [-1]) for tensor in tensors], 0
    )


def unpack(packed: tf.Tensor, like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    parts = zip(tf.split(packed, [tensor.shape.num_elements() for tensor in like]), like)
    return [part if tensor.shape.rank == 1 else tf.reshape(part, tensor.shape) for part, tensor in parts]


class Channel:
    def __init__(
        self, device: str, replica: tf.Tensor, serial: int, options: dict[str, Any], lanes: Sequence[Any]
    ) -> None:
        self.device = device
        self.replica = replica
        """This device's number among the devices of all workers."""
        self.size: tf.Tensor = options["group_size"]
        self._serial = serial
        self._options = options
        self._ordering_token = lanes[0]
        self._side_lanes = itertools.cycle(lanes[1:] or lanes)
        self._sections = itertools.count(1)
        self._section = self._position = 0
        self._sent = _Sent()

    @contextmanager
    def side_lane(self) -> Iterator[None]:
        """Collectives run in order only within a lane. With several, the link stays busy between two.

        The block's keys do not shift any others, so workers may trace different branches in it.
        """
        main = self._ordering_token, self._section, self._position
        self._ordering_token, self._section, self._position = next(self._side_lanes), next(self._sections), 0
        yield
        self._ordering_token, self._section, self._position = main

    def sent_bytes(self) -> tf.Tensor:
        """Return what this device sends in the collectives traced so far, by a ring's arithmetic."""
        with tf.device(None), tf.device("CPU:0"):
            size = tf.cast(self.size, tf.float64)
            return tf.reduce_sum(self._sent.total() * (size - 1) / tf.stack([size / 2, 1]))

    def branch(self, index: tf.Tensor, branches: Sequence[Callable[[], list[tf.Tensor]]]) -> list[tf.Tensor]:
        """Take one of `branches`, which hold collectives. `index` may be a boolean.

        Each returns its bytes as a tensor. Branches that added to one variable would run one after another.
        """

        def counted(branch: Callable[[], list[tf.Tensor]]) -> list[tf.Tensor]:
            self._sent, self._position = _Sent(), positions[0]
            results = branch()
            positions.append(self._position)
            return [*results, self._sent.total()]

        outer, positions = self._sent, [self._position]
        ways = [functools.partial(counted, branch) for branch in branches]
        *results, sent = (
            tf.cond(index, *ways[::-1]) if index.dtype == tf.bool else tf.switch_case(index, ways)
        )
        self._sent, self._position = outer, max(positions)
        outer.in_branches.append(sent)
        return list(results)

    def sum(self, tensors: Sequence[tf.Tensor], ordered: bool = True) -> list[tf.Tensor]:
        """Add up tensors of one type over all devices, in one collective."""
        return self.reduce(tensors, "Add", ordered)

    def max(self, tensor: tf.Tensor) -> tf.Tensor:
        return self.reduce([tensor], "Max")[0]

    def reduce(self, tensors: Sequence[tf.Tensor], operation: str, ordered: bool = True) -> list[tf.Tensor]:
        """Unless `ordered` is false, the collective runs after the earlier ones of its lane."""
        if len(tensors) == 1:
            return [self._reduce(tensors[0], operation, ordered)]
        return unpack(self._reduce(pack(tensors), operation, ordered), tensors)

    def gather(self, tensor: tf.Tensor, rows: Rows, padding: int = 0) -> tf.Tensor:
        """Stack every device's rows, with their padding."""
        if tensor.dtype not in NCCL_TYPES:
            return tf.cast(self.gather(_widened(tensor), rows, padding), tensor.dtype)
        row = tensor.shape[1:]
        with tf.device(None), tf.device("CPU:0"):
            key = self._key("Gather", tensor.dtype, row, _KEYS_A_GATHER) + rows.key
            margins = rows.missing * ([[0, 1]] + [[0, 0]] * row.rank)
        self._sent.gathered.append((rows.padded, row.num_elements() * tensor.dtype.size))
        gathered = tf.raw_ops.CollectiveGatherV2(
            input=tf.pad(tensor, margins, constant_values=padding),
            instance_key=key,
            ordering_token=[self._ordering_token],
            **self._options,
        )
        gathered.set_shape([None, *row])
        return gathered

    def _reduce(self, tensor: tf.Tensor, operation: str, ordered: bool) -> tf.Tensor:
        if tensor.dtype not in NCCL_TYPES:
            return tf.cast(self._reduce(_widened(tensor), operation, ordered), tensor.dtype)
        self._sent.reduced += (tensor.shape.num_elements() or 0) * tensor.dtype.size
        return tf.raw_ops.CollectiveReduceV2(
            input=tensor,
            instance_key=self._key(operation, tensor.dtype, tensor.shape),
            ordering_token=[self._ordering_token] if ordered else [],
            merge_op=operation,
            final_op="Id",
            **self._options,
        )

    def _key(self, operation: str, dtype: Any, shape: Any, span: int = 1) -> int:
        self._position += 1
        site = (self._serial, self._section, self._position, operation, dtype.name, tuple(shape))
        return instance_key(*site, span=span)


class _Sent:
    """The bytes that one graph or branch all-reduces, and those that it gathers."""

    def __init__(self) -> None:
        self.reduced = 0
        self.gathered: list[tuple[tf.Tensor, int]] = []
        """Rows, and the bytes of one."""
        self.in_branches: list[tf.Tensor] = []

    def total(self) -> tf.Tensor:
        with tf.device(None), tf.device("CPU:0"):
            gathered = [tf.cast(rows, tf.float64) * [0, size] for rows, size in self.gathered]
            return tf.add_n([tf.constant([self.reduced, 0], tf.float64), *gathered, *self.in_branches])


def _widened(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.int64 if tensor.dtype.is_integer else tf.float32)
