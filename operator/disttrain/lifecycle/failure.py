"""When an attempt has failed, and whether and how to try again.

News of a failure and of the peers that it took down can arrive in any order. So the verdict waits until every
replica has been heard from since, or for a few seconds.
"""

from datetime import datetime

from disttrain.lifecycle import attempts, blame, stall
from disttrain.lifecycle.review import CANNOT_SUPERVISE, Contact, Review, Verb, described
from disttrain.spec.report import Failure
from disttrain.topology.layout import Duty

SETTLE_SECONDS = 5
MAX_BACK_OFF_SECONDS = 300
SHORT_ATTEMPT_SECONDS = 60
MAX_SHORT_PREEMPTIONS = 5
"""In a row. Beyond that the exit code is more likely the script's own, and counts."""


def judge(review: Review) -> bool:
    status, attempt = review.status, review.status.attempt
    bare = [name for name, each in review.current.items() if each.reason == CANNOT_SUPERVISE]
    if bare and status.supervised:
        _go_without_supervisor(review, min(bare))
        return True
    if attempt.failure_time is None and _someone_may_be_saving(review):
        return True

    lost, failed = blame.lost(review), blame.failed(review)
    if attempt.failure_time is None or status.failure is None:
        first = next(iter(lost + failed), None) or stall.find(review)
        if first is None:
            return False
        status.failure, attempt.failure_time = first, review.now
    failure = status.failure = _best_explanation(review, status.failure, lost, failed)
    if failure.reason == stall.STALLED:
        failure.output = stall.whereabouts(review, failure.replica)
    if _has_settled(review, failure, attempt.failure_time):
        _retry_or_fail(review, failure, {each.replica for each in (failure, *lost, *failed)})
    return True


def _someone_may_be_saving(review: Review) -> bool:
    """A replica that was told to go needs its peers until it has ended."""
    return any(
        each.interrupted and each.contact is not Contact.SILENT and not review.is_overdue(each)
        for each in review.running.values()
        if each.leave_by
    )


def _best_explanation(review: Review, known: Failure, lost: list[Failure], failed: list[Failure]) -> Failure:
    if lost:
        return known if known.reason == blame.LOST else lost[0]
    # Only synchronous trainers fail for want of a peer; the others, for want of a ps.
    needed = [each for each in blame.silent(review) if not _can_restart_alone(review, each.replica)]
    if needed and known.reason not in ("OutOfMemory", blame.PREEMPTED):
        return needed[0]
    if known.reason in (blame.LOST, stall.STALLED) or known.replica not in review.current:
        return known
    return next(iter(failed), known)


def _has_settled(review: Review, failure: Failure, since: datetime) -> bool:
    running = review.running.values()
    reachable = [each for each in running if each.contact in (Contact.UNTRIED, Contact.ANSWERS)]
    wants_stacks = failure.reason == stall.STALLED
    unheard = [
        each
        for each in reachable
        if each.heard_time < since.timestamp() or (wants_stacks and each.activity and not each.stacks)
    ]
    if review.elapsed(since, SETTLE_SECONDS):
        return True
    review.order(unheard, Verb.STACKS if wants_stacks else Verb.REPORT, review.status.attempts)
    # Peers of a preempted replica may be saving too, and one that cannot be asked may have failed first.
    patient = failure.reason in (blame.LOST, blame.PREEMPTED) or len(reachable) < len(running)
    training = any(each.name in review.running for each in review.layout.on_duty(Duty.TRAIN))
    return not unheard and not (patient and training)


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


def _retry_or_fail(review: Review, failure: Failure, affected: set[str | None]) -> None:
    status = review.status
    lasted = (review.now - (status.attempt.start_time or review.now)).total_seconds()
    status.streak = status.streak + 1 if lasted < SHORT_ATTEMPT_SECONDS else 1
    preempted = failure.reason == blame.PREEMPTED and status.streak <= MAX_SHORT_PREEMPTIONS
    if not preempted and failure.reason != blame.LOST:
        status.failures += 1
        if status.failures > (review.spec.run_policy.backoff_limit or 0):
            review.fail(failure)
            return
    alone = all(_can_restart_alone(review, each) for each in affected)
    what = f"Starting {', '.join(sorted(map(str, affected))[:4])} again." if alone else "Starting again."
    attempts.begin_next(
        review,
        failure.reason,
        f"{what} {described(failure)}",
        delay=0 if status.streak == 1 else min(2 ** min(status.streak - 2, 16), MAX_BACK_OFF_SECONDS),
        in_place=review.spec.run_policy.restart_in_place,
        untouched={*review.current, *status.attempt.exits} - affected if alone else (),
    )


def _can_restart_alone(review: Review, name: str | None) -> bool:
    """Asynchronous workers hold no state, and nobody waits for them."""
    layout = review.layout
    replica = layout.by_name.get(name or "")
    return (
        not layout.synchronous
        and replica is not None
        and replica.role != "ps"
        and replica is not layout.leader
    )
