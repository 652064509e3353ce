"""Counts steps that run inside `tf.function`, where no Python runs.

A probe calls `add` where it sees a step. Run eagerly, the step is reported at once. Being traced, it is
written on the graph, and reported whenever the graph is called: the graph itself is unchanged. Only where the
host cannot know the count (a step in a loop or a branch, or a batch of varying size that is drawn in the
graph) does the graph add to a counter, which lives on the CPU, so that reading it waits for no device.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.function import ConcreteFunction
from tensorflow.python.ops import control_flow_util, gen_resource_variable_ops, resource_variable_ops
from tensorflow.python.saved_model import save_context

from disttrain_trainer import recorder
from disttrain_trainer.probes import calls, patching
from disttrain_trainer.probes.peek import Peephole
from disttrain_trainer.probes.rows import Rows

_DATASET_LOOPS = ("Dataset_scan_", "reduce_")


class _Entry(NamedTuple):
    steps: int
    rows: Rows


class Outcome(NamedTuple):
    """The (steps, rows) of one call that its caller can tell, and whether the counter has more."""

    entries: list[tuple[int, Rows]]
    uses_counter: bool


class _Tally:
    """What one call of a graph does. Only the first optimizer seen, the leader, makes steps."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.entries: list[_Entry] = []
        self.uses_counter = False
        self._positions: list[int | None] = []

    def resolve(self, graph: Any, arguments: list[Any]) -> list[tuple[int, Rows]]:
        """Return the entries, with a call's `arguments` in place of the graph's inputs."""
        if not self._positions:
            inputs = {id(tensor): position for position, tensor in enumerate(graph.inputs)}
            self._positions = [inputs.get(id(entry.rows)) for entry in self.entries]
        resolved = []
        for (steps, rows), position in zip(self.entries, self._positions):
            if position is not None:
                size = (arguments[position]._shape_tuple() or (None,))[0]
                rows = arguments[position] if size is None else size
            resolved.append((steps, rows if position is not None or isinstance(rows, int) else None))
        return resolved


class Counter:
    """Steps, examples, and steps whose examples are unknown, summed by running graphs.

    They follow a random mark, by which the counter knows its own memory.
    """

    def __init__(self, device: str = "/CPU:0") -> None:
        self._taken: Sequence[int] = [int.from_bytes(os.urandom(7), "big"), 0, 0, 0]
        self._peephole = Peephole(len(self._taken))
        # Not tf.Variable, which a strategy would mirror and a tf.function would claim.
        with tf.init_scope(), tf.device(None), tf.device(device):
            self._variable = resource_variable_ops.ResourceVariable(self._taken, False, dtype=tf.int64)
        self.handle = self._variable.handle

    def handle_in(self, graph: Any) -> Any:
        """Return the handle of the variable that `graph` is to add to."""
        return self.handle

    def add(self, graph: Any, steps: int, rows: Rows) -> None:
        last_operation, handle = graph.get_operations()[-1:], self.handle_in(graph)
        # Without a dependency on the step, a constant would be added even when the input has run out.
        with tf.control_dependencies(last_operation), tf.device(handle.device or None):
            known = rows is None or isinstance(rows, int)
            examples = (rows or 0) if known else tf.shape(rows, out_type=tf.int64)[0]
            amounts = tf.convert_to_tensor([0, steps, examples, int(rows is None)], tf.int64)
            gen_resource_variable_ops.assign_add_variable_op(handle, amounts)

    def replace_in(self, captured: list[Any]) -> list[Any]:
        """Put a scratch variable in the counter's place: a saved model may hold only the user's own."""
        scratch = gen_resource_variable_ops.var_handle_op(tf.int64, [4], shared_name="disttrain_scratch")
        gen_resource_variable_ops.assign_variable_op(scratch, tf.zeros(4, tf.int64))
        return [scratch if tensor is self.handle else tensor for tensor in captured]

    def take(self) -> tuple[int, int | None]:
        """Return the steps and examples since the last time."""
        before = self._taken
        now: Sequence[int] | None = self._peephole.look()
        # Memory that the variable has left has lost the mark, or stands still.
        if now is None or now[0] != before[0] or now[1] <= before[1]:
            now = self._peephole.aim(gen_resource_variable_ops.read_variable_op(self.handle, tf.int64))
        self._taken = now
        return now[1] - before[1], None if now[3] > before[3] else now[2] - before[2]


_counter: Counter | None = None
_thread = threading.local()


def install() -> None:
    patching.wrap(ConcreteFunction, "_call_flat", _call_graph)


def add(leader: int, steps: int, rows: Rows, started: float | None = None) -> None:
    """Count `steps` (0 on every device but the first) that the optimizer with id `leader` makes on `rows`."""
    if tf.executing_eagerly():
        calls.report(leader, started, steps, rows)
        return
    graph = tf.compat.v1.get_default_graph()
    tally = _tally_of(graph, leader)
    if tally is None:
        return
    if not is_control_flow(graph) and known_to_caller(graph, rows):
        tally.entries.append(_Entry(steps, rows))
    elif not _counted_elsewhere() and not _compiled_for_accelerator(graph):
        _shared_counter().add(graph, steps, rows)
        tally.uses_counter = True
    elif not is_control_flow(graph):
        tally.entries.append(_Entry(steps, None))
    elif not _counted_elsewhere():
        recorder.note(
            "Steps in a loop or branch that XLA compiles for an accelerator cannot be counted: "
            "put `with disttrain_trainer.step(...)` around the call."
        )


def mark_pass() -> None:
    """The graph being traced takes gradients. If it makes no update, a later one may rest on its examples."""
    if not tf.executing_eagerly():
        tf.compat.v1.get_default_graph()._disttrain_pass = True


def use_counter(counter: Counter) -> None:
    """Have the graphs that are traced from now on add to `counter`."""
    global _counter
    _counter = counter


@contextmanager
def diverted() -> Iterator[list[Outcome]]:
    """Collect what this thread's calls of graphs do, in place of reporting it and reading the counter."""
    outcomes: list[Outcome] = []
    _thread.outcomes = outcomes
    try:
        yield outcomes
    finally:
        del _thread.outcomes


def known_to_caller(graph: Any, rows: Rows) -> bool:
    """Whether whoever calls `graph` can tell `rows` without running it."""
    if rows is None or isinstance(rows, int):
        return True
    return isinstance(rows, tf.Tensor) and rows.graph is graph and rows.op.type == "Placeholder"


def is_control_flow(graph: Any) -> bool:
    """Whether `graph` is a loop's body or a branch. AutoGraph makes `for` over a dataset a scan."""
    if getattr(graph, "is_control_flow_graph", False):
        return True
    return getattr(graph, "name", "").startswith(_DATASET_LOOPS) and graph.outer_graph.building_function


def _tally_of(graph: Any, leader: int) -> _Tally | None:
    """Return the tally of the function being traced, if steps by `leader` belong on it."""
    # A session's graph has a probe of its own, and what is traced for saving never runs here.
    if not tf.compat.v1.executing_eagerly_outside_functions() or save_context.in_save_context():
        return None
    while is_control_flow(graph):
        graph = graph.outer_graph
    if not hasattr(graph, "_disttrain_tally"):
        graph._disttrain_tally = _Tally(leader)
    tally: _Tally = graph._disttrain_tally
    return tally if tally.leader == leader else None


def _counted_elsewhere() -> bool:
    """If so nobody would read the counter."""
    return recorder.covered() and not calls.fitting()


def _compiled_for_accelerator(graph: Any) -> bool:
    """Such a graph cannot reach a variable on the CPU."""
    return bool(control_flow_util.GraphOrParentsInXlaContext(graph)) and any(
        device.device_type != "CPU" for device in tf.config.list_logical_devices()
    )


def _shared_counter() -> Counter:
    global _counter
    _counter = _counter or Counter()
    return _counter


def _call_graph(
    call: Callable[..., Any], function: Any, inputs: Any, captured_inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    graph = function._func_graph
    tally = getattr(graph, "_disttrain_tally", None)
    if tally is None:
        if hasattr(graph, "_disttrain_pass") and tf.executing_eagerly() and not recorder.covered():
            calls.pass_without_update()
        return call(function, inputs, captured_inputs, *args, **kwargs)
    if tally.uses_counter and save_context.in_save_context():
        captured_inputs = _shared_counter().replace_in(captured_inputs)
    started = time.perf_counter()
    finished = False
    try:
        result = call(function, inputs, captured_inputs, *args, **kwargs)
        finished = True
        return result
    finally:
        # Not `recorder.guard`: this runs at every step, and a generator costs more than the rest.
        try:
            entries = tally.resolve(graph, inputs) if finished and tally.entries else []
            if context.executing_eagerly():
                _report(tally, entries, started)
            else:
                _pass_to_caller(tally, entries)
        except Exception as error:
            recorder.note(f"Counting a step failed ({type(error).__name__}); training goes on.")


def _report(tally: _Tally, entries: list[tuple[int, Rows]], started: float) -> None:
    if hasattr(_thread, "outcomes"):
        _thread.outcomes.append(Outcome(entries, tally.uses_counter))
        return
    # The counter is read after an error too: a loop that runs out of input has made steps until then.
    steps, examples = _shared_counter().take() if tally.uses_counter else (0, 0)
    for more_steps, rows in entries:
        steps += more_steps
        examples = None if examples is None or rows is None else examples + rows
    if steps:
        calls.report(tally.leader, started, steps, examples)


def _pass_to_caller(tally: _Tally, entries: list[tuple[int, Rows]]) -> None:
    for steps, rows in entries:
        add(tally.leader, steps, rows)
    if tally.uses_counter:
        outer = _tally_of(tf.compat.v1.get_default_graph(), tally.leader)
        if outer is not None:
            outer.uses_counter = True
