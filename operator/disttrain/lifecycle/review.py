"""What the policies see, and what they can ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cached_property

from disttrain.spec.job import JobSpec
from disttrain.spec.report import Failure, Phase
from disttrain.spec.status import Status
from disttrain.topology.layout import Layout

CANNOT_SUPERVISE = "CannotSupervise"
"""The reason of a replica whose image could not start the supervisor, so that its command never ran."""


class State(Enum):
    STARTING = auto()
    RUNNING = auto()
    ENDED = auto()


@dataclass(frozen=True)
class Observed:
    """A pod or a local process, judged by its main container."""

    replica: str
    attempt: int
    state: State
    exit_code: int | None = None
    end_time: float = 0
    reason: str = ""
    """Why it has not started, or why it ended."""
    message: str = ""
    output: str = ""
    lingering: bool = False
    """The main container has ended and a sidecar has not."""
    leaving: bool = False
    """It is being deleted."""
    interrupted: bool = False
    """It was deleted or evicted before its main container had ended."""


@dataclass(frozen=True)
class Obstacle:
    """A back end's refusal to start a replica."""

    message: str
    permanent: bool


@dataclass(frozen=True)
class Start:
    replica: str
    attempt: int


@dataclass(frozen=True)
class Halt:
    """Stop what still runs in it, and keep its logs."""

    target: Observed


@dataclass(frozen=True)
class Remove:
    target: Observed


@dataclass(frozen=True)
class DeleteJob:
    pass


Action = Start | Halt | Remove | DeleteJob


@dataclass
class Review:
    """One look at a job. The policies edit `status`, which is a copy, and add to `actions`."""

    spec: JobSpec
    layout: Layout
    observed: Sequence[Observed]
    now: datetime
    status: Status
    obstacle: Obstacle | None = None
    actions: list[Action] = field(default_factory=list)
    wake_after: float | None = None
    """Seconds until time alone will change the outcome."""

    @cached_property
    def current(self) -> dict[str, Observed]:
        return {
            each.replica: each
            for each in self.observed
            if each.attempt == self.status.attempts and each.replica in self.layout.by_name
        }

    def elapsed(self, since: datetime, seconds: float) -> bool:
        """Whether the time is up. If not, asks to be woken when it is."""
        left = (since + timedelta(seconds=seconds) - self.now).total_seconds()
        if left > 0:
            self.wake_in(left)
        return left <= 0

    def wake_in(self, seconds: float) -> None:
        self.wake_after = seconds if self.wake_after is None else min(self.wake_after, seconds)

    def remove(self, targets: Sequence[Observed]) -> None:
        self.actions += [Remove(each) for each in targets if not each.leaving]

    def enter(self, phase: Phase, reason: str, message: str) -> None:
        self.status.enter(phase, reason, message, self.now)
        if phase.finished:
            self.wake_in(0)  # Clean-up waits until the outcome has been stored.

    def fail(self, failure: Failure) -> None:
        self.status.failure = failure
        self.enter(Phase.FAILED, failure.reason, described(failure))


def described(failure: Failure) -> str:
    return f"{failure.message} Its last output:\n{failure.output}" if failure.output else failure.message
