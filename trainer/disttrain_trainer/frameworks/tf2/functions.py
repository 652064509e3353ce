"""`tf.function`: tracing, complete graphs, and calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from disttrain_trainer.data_parallel import replica
from disttrain_trainer.frameworks.fixes import collective_keys
from disttrain_trainer.frameworks.patching import Patch
from disttrain_trainer.protocol import phases
from disttrain_trainer.runtime import graphs
from disttrain_trainer.runtime.session import current

_session = current()
_hooks, _clock = _session.hooks, _session.clock
_FUNCTIONS = "tensorflow.python.eager.polymorphic_function"
_CONCRETE = "tensorflow.python.eager.function:ConcreteFunction"
_GRAPHS = "tensorflow.python.framework.func_graph"


def patches(is_recent: bool) -> list[Patch]:
    return [
        Patch(f"{_GRAPHS}:func_graph_from_py_func", _build),
        Patch(f"{_CONCRETE}._call_flat", _call),
        Patch(f"{_FUNCTIONS}.tracing_compilation:_create_concrete_function", _trace, is_recent),
        Patch(
            f"{_FUNCTIONS}.function_context:_enclosing_xla_context",
            _xla_context,
            is_recent and phases.budget_enabled(),
        ),
        Patch(f"{_FUNCTIONS}.polymorphic_function:Function.__call__", _call_or_inline, is_recent),
        Patch(
            f"{_GRAPHS}:FuncGraph.capture_call_time_value", collective_keys.capture_outside_loops, is_recent
        ),
    ]


def _trace(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    outermost = _clock.priority < phases.TRACING
    # A distributed iterator traces functions of its own whenever it is made. That is a cost of input.
    if _clock.priority == phases.INPUT or not _clock.enter(phases.TRACING):
        return create(*args, **kwargs)
    try:
        function = create(*args, **kwargs)
    finally:
        _clock.leave(phases.TRACING)
    # tf.data traces a pipeline's functions once for each pipeline, Keras's own among them.
    if outermost and "_tf_data_function" not in function._attrs:
        _hooks.function_traced(function.graph.name)
    return function


def _build(build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    graph = build(*args, **kwargs)
    for complete in graphs.notes(graph).pop("completions", ()):
        complete()
    _hooks.graph_built(graph)
    return graph


def _call(call: Callable[..., Any], function: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    # This runs at every step, so it spares itself the call of `call_and_end`.
    end = _hooks.graph_called(function._func_graph, inputs)
    if end is None:
        return call(function, inputs, *args, **kwargs)
    try:
        result = call(function, inputs, *args, **kwargs)
    except BaseException as error:
        end(error)
        raise
    end(None)
    return result


class _AnyXlaContext:
    @staticmethod
    def RequiresUniqueFunctionRetracing() -> bool:
        return True


def _xla_context(find: Callable[[], Any]) -> Any:
    """XLA cannot compile a timestamp, so a function is traced once for XLA and once for other callers."""
    found = find()
    return found if found is None or found.RequiresUniqueFunctionRetracing() else _AnyXlaContext


def _call_or_inline(call: Callable[..., Any], function: Any, *args: Any, **kwargs: Any) -> Any:
    """In a step of DistTrain's, the script's functions are traced in line, so that their sums are seen."""
    if replica.current() is None or tf.executing_eagerly() or function._jit_compile:
        return call(function, *args, **kwargs)
    python_function = function.python_function
    if (getattr(python_function, "__module__", None) or "").partition(".")[0] in (
        "tensorflow",
        "keras",
        "tf_keras",
    ):
        return call(function, *args, **kwargs)
    if function._autograph:
        python_function = _session.internals.with_autograph(python_function, by_request=True)
    return python_function(*args, **kwargs)
