"""Runs the trials, one after another, on either back end. One that fails does not end the study."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from disttrain.diagnosis.job import MIN_STEPS
from disttrain.spec.report import Failure, Phase
from disttrain.spec.status import Status
from disttrain.study.rate_estimator import RateEstimator
from disttrain.study.result import Ending, Trial
from disttrain.study.sizes import Variant
from disttrain_trainer.protocol.step_buffer import WARM_UP_STEPS

Show = Callable[[RateEstimator, Status], None]
_STOPPED = ("Interrupted", "DeadlineExceeded")
_HUNG = ("Stalled", "UnevenShards")


class TrialRunner(Protocol):
    variants: Sequence[Variant]
    notes: Sequence[str]

    async def run(
        self, variant: Variant, show: Show, interrupted: asyncio.Event
    ) -> tuple[RateEstimator, Status]:
        """Runs until the job ends, the estimator ends the trial, or `interrupted` is set."""
        ...


class Observer(Protocol):
    def begin(self, variant: Variant) -> None: ...

    def show(self, estimator: RateEstimator, status: Status) -> None: ...

    def end(self, trial: Trial) -> None: ...


async def run_all(runner: TrialRunner, observer: Observer, interrupted: asyncio.Event) -> list[Trial]:
    """A trial that is interrupted is left out."""
    trials = []
    for variant in runner.variants:
        if interrupted.is_set():
            break
        observer.begin(variant)
        estimator, status = await runner.run(variant, observer.show, interrupted)
        if estimator.ending or not interrupted.is_set():
            trials.append(outcome(variant, estimator, status))
            observer.end(trials[-1])
    return trials


def outcome(variant: Variant, estimator: RateEstimator, status: Status) -> Trial:
    report, failure = status.report, _failure(estimator, status)
    trial = Trial(
        size=variant.size,
        devices=variant.layout.devices,
        setting=variant.setting,
        ending=Ending.FAILED if failure else estimator.ending or Ending.FINISHED,
        failure=failure,
        exchange=variant.job.spec.exchange_method,
    )
    if failure or report is None:
        return trial
    trial.steps, trial.budget, trial.findings = report.steps, report.budget, report.findings
    if report.examples and report.steps:
        trial.examples_per_step = report.examples / report.steps
    if estimator.rate and estimator.counts_examples:
        trial.examples_per_second, trial.margin = estimator.rate.value, estimator.rate.margin
    elif report.examples is None or report.steps >= WARM_UP_STEPS + MIN_STEPS:
        trial.examples_per_second = report.examples_per_second
    return trial


def _failure(estimator: RateEstimator, status: Status) -> Failure | None:
    if estimator.ending is Ending.FAILED:
        state = status.condition("Running")
        why = state.message if state else "No operator has taken the job up."
        message = f"It took no step within --start-seconds ({estimator.limits.start_seconds}). {why}"
        return Failure(reason="NoSteps", message=message)
    if estimator.ending is Ending.TIME_LIMIT and status.report:
        # A hung trial's readings stop where it hung, and may look steady.
        for finding in status.report.findings:
            if finding.code in _HUNG:
                return Failure(
                    reason=finding.code, message=f"{finding.evidence} {finding.fix}", replica=finding.replica
                )
    was_stopped = estimator.ending and status.failure and status.failure.reason in _STOPPED
    if status.phase is Phase.SUCCEEDED or was_stopped:
        return None
    return status.failure or Failure(reason="NoReport", message="The operator did not end the trial.")
