"""The cases on which diagnosis is scored: for each model, every fault at two strengths, pairs, and none."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.trials import Trial


@dataclass(frozen=True)
class Suite:
    """A model, and two strengths of each fault. The first is run in a custom loop, the second in `fit`."""

    model: str
    batch: int
    small_batches: tuple[int, int]
    input_seconds: tuple[float, float]
    callback_seconds: tuple[float, float]
    checkpoint_megabytes: tuple[int, int]
    neighbour_niceness: int
    lone_callback_seconds: float
    megabits: tuple[int, int]
    quotas: tuple[float, float]
    threads: tuple[int, int]
    retrace_every: tuple[int, int]
    lookups: tuple[int, int]
    missing_batches: tuple[int, int]
    hang_at: tuple[int, int]
    devices: tuple[int, int]
    servers: tuple[int, int]
    healthy_repeats: int


SUITES = {
    "development": Suite(
        model="convolutional",
        batch=96,
        small_batches=(8, 2),
        input_seconds=(0.03, 0.1),
        callback_seconds=(0.025, 0.08),
        checkpoint_megabytes=(100, 250),
        neighbour_niceness=0,
        lone_callback_seconds=0.04,
        megabits=(300, 100),
        quotas=(0.7, 0.45),
        threads=(32, 128),
        retrace_every=(10, 4),
        lookups=(30_000, 80_000),
        missing_batches=(1, 10),
        hang_at=(10, 15),
        devices=(2, 3),
        servers=(2, 3),
        healthy_repeats=1,
    ),
    # No rule may be tuned on these runs. After a change of that kind, choose another model and strengths.
    "held-out": Suite(
        model="mixer",
        batch=256,
        small_batches=(12, 4),
        input_seconds=(0.04, 0.12),
        callback_seconds=(0.035, 0.1),
        checkpoint_megabytes=(150, 300),
        neighbour_niceness=1,
        lone_callback_seconds=0.06,
        megabits=(400, 150),
        quotas=(0.6, 0.35),
        threads=(48, 96),
        retrace_every=(7, 5),
        lookups=(50_000, 100_000),
        missing_batches=(2, 6),
        hang_at=(12, 20),
        devices=(2, 4),
        servers=(2, 4),
        healthy_repeats=3,
    ),
}


class Case(NamedTuple):
    expected: tuple[str, ...]
    """The codes of what was injected, the stronger first."""
    trial: Trial
    culprit: str | None = None


def healthy(suite: Suite, like: Trial) -> list[Trial]:
    """The runs of the same shape with no fault."""
    base = Trial(suite.model, suite.batch, style=like.style, workers=like.workers, devices=like.devices)
    return [replace(base, repeat=each) for each in range(suite.healthy_repeats if like.devices == 1 else 1)]


def cases(suite: Suite) -> Iterator[Case]:
    for number, style in enumerate(("loop", "fit")):
        one = Trial(suite.model, suite.batch, style=style)
        two = replace(one, workers=2)
        for shape, faulty in ((one, _alone(suite, one, number)), (two, _together(suite, two, number))):
            # Healthy runs stand among the others, so that the machine's drift falls on both.
            controls, others = healthy(suite, shape), list(faulty)
            for place, case in enumerate(others):
                if controls and place % -(-len(others) // suite.healthy_repeats) == 0:
                    yield Case(("Healthy",), controls.pop(0))
                yield case


def _alone(suite: Suite, one: Trial, n: int) -> Iterator[Case]:
    loop = replace(one, style="loop")
    yield Case(("InputBound",), replace(one, faults={"input": suite.input_seconds[n]}))
    yield Case(("CallbackBound",), replace(one, faults={"callback": suite.callback_seconds[n]}))
    yield Case(("CheckpointBound",), replace(one, faults={"checkpoint": suite.checkpoint_megabytes[n]}))
    yield Case(("CpuThrottled",), replace(one, quota=suite.quotas[n]))
    yield Case(("ThreadOversubscription",), replace(one, faults={"threads": suite.threads[n]}))
    yield Case(("Retracing",), replace(loop, faults={"retrace": suite.retrace_every[n]}))
    yield Case(("EagerExecution",), replace(one, faults={"eager": 1}, batch=suite.batch // (2, 4)[n]))
    yield Case(("SerialReplicas",), replace(loop, faults={"eager": 1}, devices=suite.devices[n], steps=20))
    strong, weak = suite.callback_seconds[1], suite.checkpoint_megabytes[0]
    if n:
        faults = {"callback": 2 * strong, "checkpoint": 2 * weak}
        yield Case(("CallbackBound", "CheckpointBound"), replace(one, faults=faults))
    else:
        faults = {"retrace": suite.retrace_every[1], "callback": 2 * suite.callback_seconds[0]}
        yield Case(("Retracing", "CallbackBound"), replace(one, faults=faults))


def _together(suite: Suite, two: Trial, n: int) -> Iterator[Case]:
    loop = replace(two, style="loop")
    slow = ({"neighbour": suite.neighbour_niceness}, {"lone_callback": suite.lone_callback_seconds})[n]
    yield Case(("Straggler",), replace(two, faults=slow), "worker-1")
    yield Case(("NetworkBound",), replace(two, megabits=suite.megabits[n], steps=15))
    yield Case(("StepTooSmall",), replace(two, batch=suite.small_batches[n], steps=120))
    yield Case(("DuplicatedData",), replace(two, faults={"same_seed": 1}))
    lookups = {"lookups": suite.lookups[n]}
    yield Case(("SparseGradients",), replace(loop, faults=lookups, megabits=1000, steps=20))
    short = {"short_shard": suite.missing_batches[n]}
    yield Case(("UnevenShards",), replace(loop, faults=short, steps=20, deadline=45), "worker-1")
    yield Case(("Stalled",), replace(two, faults={"hang": suite.hang_at[n]}, deadline=100), "worker-1")
    served = replace(two, style="coordinator", workers=1, servers=suite.servers[n], steps=20)
    yield Case(("ParameterServerHotspot",), served)
    if n:
        faults = {"lone_callback": 2 * suite.lone_callback_seconds}
        yield Case(
            ("NetworkBound", "Straggler"), replace(two, faults=faults, megabits=suite.megabits[1], steps=20)
        )
    else:
        faults = {"same_seed": 1, "callback": suite.callback_seconds[0]}
        yield Case(("DuplicatedData", "CallbackBound"), replace(two, faults=faults))
