"""When an attempt has failed, which replica is to blame, and whether to try again.

A failing replica takes its peers down, and news of them can arrive in any order. So the verdict waits a few
seconds for the others to end, and names the one that ended first.
"""

import signal

from disttrain.lifecycle import attempts
from disttrain.lifecycle.review import CANNOT_SUPERVISE, Observed, Review, State, described
from disttrain.spec.report import Failure
from disttrain.topology.layout import Duty

SETTLE_SECONDS = 5
MAX_BACK_OFF_SECONDS = 300
_SIGNALS = {128 + each: each.name for each in signal.Signals}


def judge(review: Review) -> bool:
    status = review.status
    bare = [name for name, each in review.current.items() if each.reason == CANNOT_SUPERVISE]
    if bare and status.supervised:
        _go_without_supervisor(review, min(bare))
        return True

    if status.attempt.failure_time is None:
        first = _lost(review) or _first_to_fail(review)
        if first is None:
            return False
        status.failure, status.attempt.failure_time = first, review.now
    elif status.failure and status.failure.exit_code is not None and status.failure.replica in review.current:
        status.failure = _first_to_fail(review) or status.failure

    if status.failure and (
        _trainers_have_ended(review) or review.elapsed(status.attempt.failure_time, SETTLE_SECONDS)
    ):
        _retry_or_fail(review, status.failure)
    return True


def _go_without_supervisor(review: Review, replica: str) -> None:
    if harm := review.layout.unsupervised_harm:
        message = (
            f"The image of {replica} cannot start the supervisor, and without it {harm}. Give the image "
            "/bin/sh and Python 3.7 or later on PATH, or start spec.command with the path of such a Python."
        )
        review.fail(Failure(reason=CANNOT_SUPERVISE, message=message, replica=replica))
    else:
        review.status.supervised = False
        attempts.begin_next(review, CANNOT_SUPERVISE, "The image cannot start the supervisor; going without.")


def _retry_or_fail(review: Review, failure: Failure) -> None:
    status = review.status
    status.failures += 1
    if status.failures > (review.spec.run_policy.backoff_limit or 0):
        review.fail(failure)
    else:
        delay = min(2 ** (status.failures - 1), MAX_BACK_OFF_SECONDS)
        attempts.begin_next(review, failure.reason, f"Starting again. {described(failure)}", delay)


def _lost(review: Review) -> Failure | None:
    attempt = review.status.attempt
    for name in review.layout.by_name:
        seen = review.current.get(name)
        if name not in attempt.exits and (seen.interrupted if seen else attempt.launched):
            cause = f": {seen.message}" if seen and seen.message else "."
            return Failure(
                reason="ReplicaLost", message=f"{name} was deleted or evicted{cause}", replica=name
            )
    return None


def _first_to_fail(review: Review) -> Failure | None:
    failed = [each for each in review.current.values() if each.state is State.ENDED and each.exit_code != 0]
    if not failed:
        return None
    first = min(failed, key=lambda each: each.end_time)
    return Failure(
        reason="OutOfMemory" if first.reason == "OOMKilled" else "ReplicaFailed",
        message=_cause(first),
        replica=first.replica,
        exit_code=first.exit_code,
        output=first.output or None,
    )


def _cause(replica: Observed) -> str:
    if replica.reason == "OOMKilled":
        return f"{replica.replica} ran out of memory (exit code {replica.exit_code}); raise its memory limit."
    if replica.exit_code is None:
        return f"{replica.replica} could not run ({replica.reason}): {replica.message}"
    details = [each for each in (_SIGNALS.get(replica.exit_code), replica.message) if each]
    detail = f" ({'; '.join(details)})" if details else ""
    return f"{replica.replica} exited with code {replica.exit_code}{detail}."


def _trainers_have_ended(review: Review) -> bool:
    trainers = (review.current.get(each.name) for each in review.layout.on_duty(Duty.TRAIN))
    return not any(each and each.state is State.RUNNING for each in trainers)
