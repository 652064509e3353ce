"""A model's train, test or predict step: divided among the devices where that is exact, and whole where not.

A whole step runs on each worker's first device, as it would in one process. That is right but no faster, so
the report says why.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from disttrain_trainer.data.shares import Part, Share, count_rows, is_divisible, slice_rows
from disttrain_trainer.data_parallel import collectives, randomness
from disttrain_trainer.data_parallel.batch_analysis import Undividable
from disttrain_trainer.data_parallel.divided_step import DividedStep, Recipe
from disttrain_trainer.data_parallel.replica import Replica, run_on_devices
from disttrain_trainer.runtime import batches, graphs
from disttrain_trainer.runtime.group import WorkerGroup
from disttrain_trainer.runtime.session import Session


class Step:
    def __init__(self, session: Session, recipe: Recipe, eager: bool, jit_compile: bool) -> None:
        self._session, self._recipe = session, recipe
        self._eager = eager or tf.config.functions_run_eagerly()
        self.undivided_because = "runs eagerly" if self._eager else None
        self.has_run = False
        self.variables: Sequence[Any] = ()
        """Those that its latest trace uses, each device's copy by itself."""
        self._divided: DividedStep | None = None
        self._first_rows = 0
        self._signature: list[Any] = []
        self._accepted: set[Any] = set()
        self._function = recipe.function
        if jit_compile and not self._eager:
            self._function = tf.function(
                recipe.function, jit_compile=True, reduce_retracing=True, autograph=False
            )

        def whole(batch: Any, draw: Any) -> Any:
            return self._on_first_device(batch, draw)

        whole.__name__ = getattr(recipe.function, "__name__", "step")
        self._whole: Any = whole
        if not self._eager:
            self._whole = tf.function(whole, autograph=False, reduce_retracing=True)

    def try_to_divide(self, group: WorkerGroup, share: Share, irregular: bool) -> bool:
        """Trace the step for batches like `share`'s, unless that is done. False if it cannot be divided."""
        if self.undivided_because:
            return False
        # `share` may hold one batch where the group has several devices.
        parts = [share.parts[device % len(share.parts)].batch for device in range(len(group.devices))]
        irregular = irregular or True in self._accepted
        key = (irregular, *(leaf is None or (leaf.dtype, *leaf.shape[1:]) for leaf in tf.nest.flatten(parts)))
        if key in self._accepted:
            return True
        try:
            if not all(map(is_divisible, parts)):
                raise Undividable("takes a batch whose tensors differ in their number of rows")
            signature = _generalized(tf.nest.map_structure(_of_any_rows, parts), self._signature)
            if signature != self._signature or irregular not in self._accepted:
                self._first_rows = self._first_rows or share.total
                self._divided = DividedStep(
                    self._session, group, self._recipe, self, signature, irregular, self._first_rows
                )
                self._signature, self._accepted = signature, {irregular}
                self.variables = self._divided.variables
        except Undividable as refusal:
            self.undivided_because = str(refusal)
            return False
        self._accepted.add(key)
        return True

    def report(self) -> None:
        """Say how a training step is run."""
        self._session.hooks.batch_divided(self.undivided_because)
        if self.undivided_because:
            self._session.note(
                f"The model's step {self.undivided_because}, so every worker takes each whole batch. "
                "The model is right, but more workers make it no faster."
            )

    def run_divided(self, share: Share, draw: int) -> Any:
        assert self._divided is not None
        self.has_run = True
        return self._divided(share, draw)

    def run_whole(self, part: Part, draw: int) -> Any:
        self.has_run = True
        return self._whole(_rows_of(part), tf.constant(draw, tf.int64))

    def build_whole(self, part: Part) -> None:
        """Make the variables that the step does. An eager step has to be taken for that."""
        whole = self._whole if self._eager else self._whole.get_concrete_function
        whole(_rows_of(part), tf.constant(0, tf.int64))

    def _on_first_device(self, batch: Any, draw: tf.Tensor) -> Any:
        outputs, replica = [], Replica()

        def on_device() -> None:
            if batches.current_replica() == 0:
                with replica.tracing():
                    outputs.append(self._function(batch))

        run_on_devices(self._recipe.strategy, on_device)
        if replica.reads_replica_count and self._recipe.strategy.num_replicas_in_sync > 1:
            self._session.stop(
                "The model's step scales its loss by the number of replicas, but it cannot be divided among "
                f"them: it {self.undivided_because or 'was called by one worker alone'}. Remove the scaling; "
                "DistTrain divides a step that is written for one process."
            )
        if not self._eager:
            graph = tf.compat.v1.get_default_graph()
            graphs.when_traced(graph, functools.partial(self._make_repeatable, graph, draw))
        return outputs[0]

    def _make_repeatable(self, graph: Any, draw: tf.Tensor) -> None:
        self.variables = graph.variables
        with graph.as_default():
            twins = randomness.stateless_twins(graph.get_operations(), self._recipe.job_seed, draw, 0)
        collectives.apply_replacements(self._session.internals, twins)


def _rows_of(part: Part) -> Any:
    is_all = part.start == 0 and part.stop == count_rows(part.batch)
    return part.batch if is_all else slice_rows(part.batch, part.start, part.stop)


def _of_any_rows(leaf: Any) -> Any:
    if leaf is None:
        return None
    shape = [None, *leaf.shape[1:]]
    if isinstance(leaf, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, leaf.dtype, leaf.ragged_rank, leaf.row_splits.dtype)
    return (tf.SparseTensorSpec if isinstance(leaf, tf.SparseTensor) else tf.TensorSpec)(shape, leaf.dtype)


def _generalized(signature: list[Any], earlier: list[Any]) -> list[Any]:
    """Return a signature that takes both kinds of batch, if there is one."""
    try:
        merged = tf.nest.map_structure(
            lambda new, old: new and new.most_specific_common_supertype([old]), signature, earlier
        )
    except (TypeError, ValueError):
        return signature
    is_complete = all(
        (new is None) == (old is None) for new, old in zip(*map(tf.nest.flatten, (merged, signature)))
    )
    return list(merged) if is_complete else signature
