"""What the policies see, and what they can ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import Enum, StrEnum, auto
from functools import cached_property

from disttrain.spec.job import JobSpec
from disttrain.spec.report import Failure, Phase
from disttrain.spec.signals import Activity
from disttrain.spec.status import Status
from disttrain.topology.layout import Layout

CANNOT_SUPERVISE = "CannotSupervise"
"""The reason of a replica whose image could not start the supervisor, so that its command never ran."""
OVERDUE_SECONDS = 15
"""How long a pod may outlast its grace period before its node is taken for lost."""
_REPEAT_SECONDS = 0.5


class State(Enum):
    STARTING = auto()
    RUNNING = auto()
    ENDED = auto()


class Contact(Enum):
    NONE = auto()
    """There is no supervisor that could take orders, or it has never answered."""
    UNTRIED = auto()
    ANSWERS = auto()
    SILENT = auto()
    """It used to answer."""


@dataclass(frozen=True)
class Observed:
    """A pod or a local process, judged by its main container."""

    replica: str
    attempt: int
    """The one in which it was made."""
    state: State
    exit_code: int | None = None
    end_time: float = 0
    reason: str = ""
    """Why it has not started, or why it ended."""
    message: str = ""
    output: str = ""
    placed: bool = True
    """It has a node."""
    gated: bool = False
    """A queue holds it back from the scheduler."""
    lingering: bool = False
    """The main container has ended and a sidecar has not."""
    leaving: bool = False
    """It is being deleted."""
    interrupted: bool = False
    """It was deleted or evicted before its main container had ended."""
    leave_by: float | None = None
    """The end of its grace period, while it is being deleted and waits for its node."""
    size: int | None = None
    """The number of replicas that it was made for."""
    run: int | None = None
    """The latest attempt whose command it has begun, where that is known."""
    held: bool = False
    """The command has ended, and the supervisor waits for orders."""
    contact: Contact = Contact.NONE
    heard_time: float = 0
    """When the supervisor was last asked, and answered."""
    activity: Activity | None = None
    stacks: tuple[str, ...] = ()

    @property
    def identity(self) -> tuple[str, int]:
        return self.replica, self.attempt

    @property
    def is_alive(self) -> bool:
        """Whether anything runs in it, or still could."""
        if self.state is State.ENDED:
            return self.held or self.lingering
        return self.placed or not self.leaving

    @property
    def has_failed(self) -> bool:
        return self.state is State.ENDED and self.exit_code != 0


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
    force: bool = False
    """Do not wait for its node to confirm."""


class Verb(StrEnum):
    REPORT = auto()
    STACKS = auto()
    STOP = auto()
    """Kill the command of this attempt or an earlier one, and wait."""
    START = auto()
    END = auto()
    """Wait no longer, and exit as the command did."""


@dataclass(frozen=True)
class Order:
    """For a supervisor. It may be lost, and is given until it shows."""

    target: Observed
    verb: Verb
    attempt: int


@dataclass(frozen=True)
class DeleteJob:
    pass


@dataclass(frozen=True)
class Disband:
    """Give up the job's place with its gang scheduler."""


Action = Start | Halt | Remove | Order | DeleteJob | Disband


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
        """This attempt's replicas. What a kept pod says of an earlier command is left out."""
        status = self.status
        return {
            each.replica: each
            if (each.run or status.attempts) >= status.run_of(each.replica)
            else _yet_to_run(each)
            for each in self.observed
            if each.attempt == status.pod_of(each.replica) and each.replica in self.layout.by_name
        }

    @cached_property
    def running(self) -> dict[str, Observed]:
        return {name: each for name, each in self.current.items() if each.state is State.RUNNING}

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
        self.actions += [Remove(each, force=True) for each in targets if self.is_overdue(each)]

    def is_overdue(self, pod: Observed) -> bool:
        return pod.leave_by is not None and self.elapsed(
            datetime.fromtimestamp(pod.leave_by, UTC), OVERDUE_SECONDS
        )

    def order(self, targets: Sequence[Observed], verb: Verb, attempt: int) -> None:
        self.actions += [Order(each, verb, attempt) for each in targets]
        if targets:
            self.wake_in(_REPEAT_SECONDS)

    def enter(self, phase: Phase, reason: str, message: str) -> None:
        self.status.enter(phase, reason, message, self.now)
        if phase.finished:
            self.wake_in(0)  # Clean-up waits until the outcome has been stored.

    def fail(self, failure: Failure) -> None:
        self.status.failure = failure
        self.enter(Phase.FAILED, failure.reason, described(failure))


def _yet_to_run(kept: Observed) -> Observed:
    gone = kept.interrupted or not kept.held or kept.contact is not Contact.ANSWERS
    return replace(
        kept, state=State.STARTING, exit_code=None, reason="", output="", activity=None, interrupted=gone
    )


def described(failure: Failure) -> str:
    heading = "Where it stood" if failure.reason == "Stalled" else "Its last output"
    return f"{failure.message} {heading}:\n{failure.output}" if failure.output else failure.message
