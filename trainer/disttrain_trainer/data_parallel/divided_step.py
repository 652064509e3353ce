"""A step in which each device takes its own rows of the batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from disttrain_trainer.data.shares import Share, slice_rows
from disttrain_trainer.data_parallel import collectives, randomness
from disttrain_trainer.data_parallel.batch_analysis import Kind, Undividable, Weights
from disttrain_trainer.data_parallel.replica import DividedReplica, run_on_devices
from disttrain_trainer.exchange.manager import Exchange
from disttrain_trainer.runtime import batches, graphs
from disttrain_trainer.runtime.group import WorkerGroup
from disttrain_trainer.runtime.hooks import describe
from disttrain_trainer.runtime.session import Session


class Recipe(NamedTuple):
    """What a step does, whichever way it is run."""

    function: Callable[[Any], Any]
    """The model's `train_step`, `test_step` or `predict_step`."""
    strategy: Any
    returns_rows: bool
    job_seed: str


class DividedStep:
    """One trace, for batches of one type and any number of rows. Raises Undividable."""

    def __init__(
        self,
        session: Session,
        group: WorkerGroup,
        recipe: Recipe,
        owner: Any,
        signature: Sequence[Any],
        irregular: bool,
        first_rows: int,
    ) -> None:
        self._session, self._group, self._recipe = session, group, recipe
        self._owner, self._irregular, self._first_rows = owner, irregular, first_rows
        self._early: list[tuple[Any, Any]] = []
        self._replicas: list[DividedReplica] = []
        self._function = self._trace(signature, scales_itself=False)
        if any(replica.reads_replica_count for replica in self._replicas):
            self._function = self._trace(signature, scales_itself=True)
        self._replicas = []
        self.variables: Sequence[Any] = self._function.variables
        self._read_early = tf.function(self._read, autograph=False)

    def __call__(self, share: Share, draw: int) -> Any:
        """Take the step on all workers. If that fails, no variable has changed that is needed again."""
        layout = [share.total, draw, *(edge for part in share.parts for edge in part[1:])]
        # Reading keeps the old tensors, which TensorFlow then copies before it changes them.
        before = self._read_early() if self._early else ()
        try:
            return self._function([part.batch for part in share.parts], tf.constant(layout, tf.int64))
        except tf.errors.OpError:
            for (handle, _), value in zip(self._early, before):
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)
            raise

    def _read(self) -> list[tf.Tensor]:
        return [tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype) for handle, dtype in self._early]

    def _trace(self, signature: Sequence[Any], scales_itself: bool) -> Any:
        errors: list[Exception] = []

        def step(parts: Sequence[Any], layout: tf.Tensor) -> Any:
            self._replicas, outputs, ops = [], [], []

            def on_device() -> None:
                graph, device = tf.compat.v1.get_default_graph(), batches.current_replica()
                first = len(graph.get_operations())
                outputs.append(self._trace_device(device, parts[device], layout, scales_itself))
                ops.append(graph.get_operations()[first:])

            try:
                run_on_devices(self._recipe.strategy, on_device)
            except Exception as error:
                # Only a trace that ends initialises the variables that it has made.
                errors.append(next((each.refusal for each in self._replicas if each.refusal), error))
                return None
            graph = tf.compat.v1.get_default_graph()
            graphs.when_traced(graph, functools.partial(self._complete, graph, ops, layout))
            return outputs if self._recipe.returns_rows else outputs[0]

        step.__name__ = getattr(self._recipe.function, "__name__", "step")
        layout = tf.TensorSpec([2 + 2 * len(signature)], tf.int64)
        function = tf.function(step, autograph=False).get_concrete_function(list(signature), layout)
        if errors and isinstance(errors[0], Undividable):
            raise errors[0]
        if errors:
            cause = describe(errors[0]).strip().splitlines()[0]
            raise Undividable(f"cannot be traced for a batch of unknown size ({cause})") from errors[0]
        return function

    def _trace_device(self, device: int, batch: Any, layout: tf.Tensor, scales_itself: bool) -> Any:
        with tf.device(None), tf.device("CPU:0"):
            total, start, stop = layout[0], layout[2 + 2 * device], layout[3 + 2 * device]
            own_rows = slice_rows(batch, start, tf.maximum(stop, start + 1))
            rows, total = tf.cast(stop - start, tf.float64), tf.cast(total, tf.float64)
            known_rows = tf.where(tf.equal(total, self._first_rows), total, 1)
            weights = Weights(tf.minimum(rows, 1), rows / total)
            totals = collectives.Totals(self._group.channel(device), total / tf.maximum(rows, 1))

        def sum_gradients(gradients: Sequence[Any], variables: Sequence[Any]) -> list[Any]:
            return (
                self._session.get(Exchange)
                .exchanger(self._owner, self._group, variables)
                .sum(device, gradients)
            )

        replica = DividedReplica(
            self._session.internals, own_rows, weights, totals, sum_gradients, scales_itself, self._irregular
        )
        replica.known_rows = known_rows
        self._replicas.append(replica)
        with replica.tracing():
            outputs = self._recipe.function(own_rows)
        if replica.reads_replica_count and not scales_itself:
            return outputs  # This trace is thrown away.
        if not self._recipe.returns_rows:
            outputs = tf.nest.map_structure(functools.partial(_mean_of_rows, replica), outputs)
        replica.finish()
        return tf.nest.map_structure(
            functools.partial(self._output, replica), outputs, expand_composites=True
        )

    def _output(self, replica: DividedReplica, value: Any) -> Any:
        if not self._recipe.returns_rows:
            return replica.analysis.for_whole_batch(value) if isinstance(value, tf.Tensor) else value
        facts = replica.analysis.facts(value)
        if facts.no_value or (
            isinstance(value, tf.Tensor) and facts.kind is not Kind.ROWS and value.dtype.is_floating
        ):
            raise Undividable(facts.no_value or "returns something other than a row for each example")
        return value

    def _complete(self, graph: Any, ops: list[list[Any]], layout: tf.Tensor) -> None:
        if any(replica.reads_replica_count and not replica.scales_itself for replica in self._replicas):
            return
        internals, results = self._session.internals, []
        with graph.as_default(), tf.name_scope("disttrain"):
            collectives.separate_devices(internals, graph, ops if len(ops) > 1 else ())
            with tf.device("CPU:0"):
                draw = layout[1]
            for replica, own in zip(self._replicas, ops):
                twins = randomness.stateless_twins(own, self._recipe.job_seed, draw, replica.number)
                collectives.apply_replacements(internals, [*replica.totals.replacements, *twins])
                results += replica.exchanged
            results += collectives.add_totals(
                internals, graph, [replica.totals for replica in self._replicas]
            )
            if self._group.transport.hint == "nccl":
                collectives.order_collectives(internals, graph)
            changing = [op for replica in self._replicas for op in replica.analysis.analysed]
            # Otherwise nothing reads the state after a failed step, and updates can overlap the exchange.
            outlives_a_loss = self._session.plan.data_parallel or self._session.plan.checkpoint
            is_atomic = results and outlives_a_loss
            early = collectives.defer_writes(internals, changing, results) if is_atomic else []
        captured = {id(inner): outer for outer, inner in graph.captures}
        self._early = [(captured[id(handle)], dtype) for handle, dtype in early if id(handle) in captured]


def _mean_of_rows(replica: DividedReplica, value: Any) -> Any:
    """A log that has a value for each example becomes their mean, as Keras shows it."""
    if hasattr(value, "assign"):
        value = tf.convert_to_tensor(value)
    is_rows = isinstance(value, tf.Tensor) and value.dtype.is_floating and not value.shape.is_fully_defined()
    return tf.reduce_mean(value) if is_rows else value
