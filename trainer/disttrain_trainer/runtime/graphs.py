"""Walks the operations of a traced graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

_DATASET_LOOPS = ("Dataset_scan_", "reduce_")


def notes(graph: Any) -> dict[str, Any]:
    """Return what DistTrain keeps with a graph."""
    if not hasattr(graph, "disttrain_notes"):
        graph.disttrain_notes = {}
    found: dict[str, Any] = graph.disttrain_notes
    return found


def when_traced(graph: Any, complete: Callable[[], None]) -> None:
    """Have `complete` called once `graph` has all of its operations, and before it first runs."""
    notes(graph).setdefault("completions", []).append(complete)


def causes(op: Any) -> list[Any]:
    """Return the operations that must end before `op` starts."""
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def ancestors(ops: Iterable[Any]) -> list[Any]:
    """Return `ops` and all that they wait for, causes first."""
    ordered, visited = [], set()
    pending = [(op, False) for op in ops]
    while pending:
        op, causes_placed = pending.pop()
        if causes_placed:
            ordered.append(op)
        elif op not in visited:
            visited.add(op)
            pending += [(op, True), *((cause, False) for cause in causes(op))]
    return ordered


def live_operations(graph: Any) -> list[Any]:
    """Return the operations that a call of `graph` runs, causes first."""
    return ancestors([*(tensor.op for tensor in graph.outputs), *graph.control_outputs])


def is_inlined(op: Any) -> bool:
    """Whether `op` is a call, a branch or a loop. What waits for such an op does not wait for its values."""
    return bool(op.type.endswith(("If", "Case", "While", "PartitionedCall")))


def is_control_flow(graph: Any) -> bool:
    """Whether `graph` is a loop's body or a branch. AutoGraph makes `for` over a dataset a scan."""
    if getattr(graph, "is_control_flow_graph", False):
        return True
    return getattr(graph, "name", "").startswith(_DATASET_LOOPS) and graph.outer_graph.building_function


def enclosing_function(graph: Any) -> Any:
    """Return the graph of the function to which a loop's body or a branch belongs."""
    while is_control_flow(graph):
        graph = graph.outer_graph
    return graph
