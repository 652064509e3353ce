"""Times the calls of traced functions, and the waits that `graph_timestamps` finds inside them.

A graph that XLA compiles, that is being saved, that must be deterministic or that runs on other machines gets
no timestamps. Where a call may hide a wait that no timestamp measures, its time is unknown, and not compute.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from disttrain_trainer.profiler import graph_timestamps
from disttrain_trainer.profiler.first_batch import FirstBatch
from disttrain_trainer.profiler.reporter import Reporter
from disttrain_trainer.protocol import phases
from disttrain_trainer.runtime.hooks import Observer
from disttrain_trainer.runtime.session import Session

if TYPE_CHECKING:
    from disttrain_trainer.runtime.hooks import End

_INPUTS = ("IteratorGetNext", "IteratorGetNextAsOptional", "IteratorGetNextSync")
_EXCHANGES = (
    "CollectiveReduce",
    "CollectiveGather",
    "CollectiveBcast",
    "CollectiveAllToAll",
    "NcclAllReduce",
    "HorovodAll",
    "HorovodGrouped",
    "HorovodBroadcast",
    "HorovodReducescatter",
)
_CONTROL_FLOW = ("If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile")


class Contents:
    """What a graph does, with the functions that it calls."""

    def __init__(self) -> None:
        self.trains = False
        self.calls_model = False
        self.shares_batch = False
        self.has_timestamps = False
        self.hides_waits = False
        self.called = False
        self.exchanging_branches: set[str] = set()

    def include(self, inner: Contents) -> None:
        self.trains |= inner.trains
        self.calls_model |= inner.calls_model
        self.shares_batch |= inner.shares_batch
        self.has_timestamps |= inner.has_timestamps
        self.hides_waits |= inner.hides_waits


def contents(graph: Any = None) -> Contents:
    """Return the contents of `graph`, or of the one being traced."""
    graph = tf.compat.v1.get_default_graph() if graph is None else graph
    try:
        found: Contents = graph.disttrain_contents
    except AttributeError:
        found = graph.disttrain_contents = Contents()
    return found


class GraphProfiler(Observer):
    subject = "Timing compiled functions"

    def __init__(self, session: Session, reporter: Reporter, first_batch: FirstBatch, may_edit: bool) -> None:
        """Without `may_edit`, no timestamp is added to any graph."""
        self._session, self._clock = session, session.clock
        self._reporter = reporter
        self._first_batch = first_batch
        self._may_edit = may_edit
        # The activity that has been given the waits since the timestamps were last read.
        self._charged: int | None = None
        self._waits = [0.0, 0.0]
        reporter.before_report.append(self._move_waits)

    def graph_built(self, graph: Any) -> None:
        if not tf.compat.v1.executing_eagerly_outside_functions() or self._session.internals.is_saving():
            return
        own = contents(graph)
        own.hides_waits = not self._add_timestamps(graph, own) or own.hides_waits
        # A loop's body, a branch, or a dataset's function, none of which is announced by `graph_called`.
        if graph.outer_graph.building_function:
            contents(graph.outer_graph).include(own)

    def graph_called(self, graph: Any, inputs: Sequence[Any]) -> End | None:
        own, clock = contents(graph), self._clock
        if not tf.executing_eagerly():
            contents().include(own)
            return None
        if own.calls_model and not own.trains and clock.priority <= phases.UNKNOWN:
            activity = phases.EVALUATION
        elif not own.called:
            activity = phases.FIRST_CALL  # TensorFlow optimises and compiles a graph when it is first called.
        else:
            activity = phases.OPAQUE_GRAPH if own.hides_waits else phases.GRAPH
        own.called = True
        priority = max(activity, clock.priority)
        if own.has_timestamps and self._charged != priority:
            self._move_waits()
            self._charged = priority
        if own.trains:
            if own.shares_batch:
                self._reporter.traits.add("sharedBatchSteps")
            if not self._reporter.steps:
                self._first_batch.add(inputs)
        if not clock.enter(activity):
            return None

        def end(raised: BaseException | None) -> None:
            clock.leave(activity)
            if raised is not None and isinstance(raised, tf.errors.OutOfRangeError):
                self._reporter.input_exhausted()

        return end

    def _move_waits(self) -> None:
        """Move measured waits out of the activity whose calls made them. Those of evaluation stay there."""
        charged, self._charged = self._charged, None
        if charged is None:
            return
        with tf.init_scope():
            before, self._waits = self._waits, graph_timestamps.totals()
        if charged in phases.COMPILED:
            self._reporter.move(charged, phases.INPUT, self._waits[0] - before[0])
            self._reporter.move(charged, phases.EXCHANGE, self._waits[1] - before[1])

    def _add_timestamps(self, graph: Any, own: Contents) -> bool:
        """Return whether every wait in `graph` will be measured."""
        internals, operations = self._session.internals, graph.get_operations()
        types = {op.type for op in operations}
        # tf.data's own prefetching to a device, which runs beside the step.
        if "IteratorFromStringHandleV2" in types:
            return True
        inputs = [op for op in operations if op.type in _INPUTS]
        exchanges = [op for op in operations if _exchanges(op, own)]
        if internals.runs_remotely():
            return False
        if internals.in_xla(graph):
            return not exchanges
        if not self._may_edit or internals.is_deterministic():
            return not inputs and not exchanges and "ReduceDataset" not in types
        if exchanges and not inputs and not own.trains and getattr(graph, "is_control_flow_graph", False):
            # Horovod puts each tensor's all-reduce in a branch. They run side by side, and are timed as one.
            contents(graph.outer_graph).exchanging_branches.add(graph.name)
        elif inputs or exchanges:
            own.has_timestamps = True
            graph_timestamps.add(internals, graph, set(inputs), set(exchanges))
            if inputs and own.trains and not self._reporter.steps:
                self._first_batch.keep_from(graph, inputs[0])
        # The input of a `for` over a dataset is drawn inside one operation, with the steps.
        return "ReduceDataset" not in types


def _exchanges(op: Any, own: Contents) -> bool:
    if op.type in _CONTROL_FLOW:
        attributes = op.node_def.attr.values() if own.exchanging_branches else ()
        names = {function.name for value in attributes for function in (value.func, *value.list.func)}
        return not own.exchanging_branches.isdisjoint(names)
    return bool(op.type.startswith(_EXCHANGES))
