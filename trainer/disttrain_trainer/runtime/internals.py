"""What features need of TensorFlow beyond its public API. `frameworks.tf2` implements it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Stage(NamedTuple):
    """One transformation of a tf.data pipeline."""

    kind: str
    """The method that made it, such as "shuffle" or "map"; "source" for data in memory; else "other"."""
    dataset: Any
    inputs: Sequence[Stage]
    arguments: dict[str, Any]
    """The method's keyword arguments, as far as a feature needs them. A source has `tensors`."""
    functions: Sequence[Any]
    """Its traced functions, which take and return flat lists of tensors."""
    python_function: Any = None
    """What a "map" was given."""


class Internals(ABC):
    @abstractmethod
    def local_variable(self, initial: Callable[[], Any], device: str = "CPU:0") -> Any:
        """Make a variable that no strategy mirrors and no `tf.function` claims, even while tracing."""

    @abstractmethod
    def in_xla(self, graph: Any) -> bool:
        """Whether XLA will compile `graph`."""

    @abstractmethod
    def is_deterministic(self) -> bool:
        """Whether the script has asked for deterministic operations. A graph can then read no clock."""

    @abstractmethod
    def time_after(self, causes: Sequence[Any]) -> Any:
        """Return the time at which tensors or operations have all ended; zero if no clock can be read."""

    @abstractmethod
    def is_saving(self) -> bool:
        """Whether a SavedModel is being traced."""

    @abstractmethod
    def runs_remotely(self) -> bool:
        """Whether this process has its functions run on other machines, as a coordinator does."""

    @abstractmethod
    def with_autograph(self, function: Callable[..., Any], by_request: bool = False) -> Callable[..., Any]:
        """Return `function` as a `tf.function` would convert it: its own if `by_request`, or one it calls."""

    @abstractmethod
    def set_input(self, op: Any, index: int, tensor: Any) -> None:
        """Make `tensor` an input of an operation that exists already."""

    @abstractmethod
    def set_control_inputs(self, op: Any, causes: Sequence[Any]) -> None:
        """Replace the operations that `op` waits for."""

    @abstractmethod
    def written_variables(self, op: Any) -> list[tuple[Any, Any]]:
        """Return the handle and element type of each variable that `op` may change."""

    @abstractmethod
    def bodies(self, op: Any) -> list[Any]:
        """Return the graphs of the functions that a call, a loop or a branch runs."""

    @abstractmethod
    def stages(self, dataset: Any) -> Stage:
        """Return the last transformation of a dataset, which leads to all the others."""

    @abstractmethod
    def apply_traced(self, stage: Stage, element: Any) -> Any:
        """Call the function of a "map" stage as it was traced, without running its Python code again."""

    @abstractmethod
    def set_replicated(self, variable: Any, replicated: bool) -> None:
        """Have a read of a sync-on-read variable take the local copy, or aggregate all copies again."""

    @abstractmethod
    def build_optimizer(self, optimizer: Any, variables: Sequence[Any]) -> None:
        """Make the slots of an optimizer of any generation of Keras, unless it has them."""

    @abstractmethod
    def meet(self, name: str, seconds: float) -> bool:
        """Wait for all workers at a barrier that serves once. Every worker gets the same answer."""

    @abstractmethod
    def serve_collectives(self, task: int, port: int) -> None:
        """Make this process a worker in a cluster of its own. TensorFlow must not have started yet."""

    @abstractmethod
    def connect_collectives(self, task: int, port: int, addresses: Mapping[int, str]) -> None:
        """Replace the collective runtime by one for these tasks. Tensors and variables stay as they are."""

    @abstractmethod
    def abort_collectives(self, why: str) -> None:
        """Make every collective fail, those under way included. Any thread may call."""
