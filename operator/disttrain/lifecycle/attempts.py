"""Attempts follow one another: no replica of the next starts while one of the last still exists."""

from datetime import timedelta

from disttrain.lifecycle import deadlines
from disttrain.lifecycle.review import Review
from disttrain.spec.report import Phase
from disttrain.spec.status import Attempt

PATIENCE_SECONDS = 60


def record_exits(review: Review) -> bool:
    """Exits go into the status, so a finished replica is not run again when its pod is collected."""
    review.status.workers = len(review.layout.computing)
    for name, each in review.current.items():
        # A script that is being deleted may well exit with 0, without having finished.
        if each.exit_code is not None and not each.interrupted:
            review.status.attempt.exits.setdefault(name, each.exit_code)
    return False


def begin_next(review: Review, reason: str, message: str, delay: float = 0) -> None:
    review.status.attempts += 1
    review.status.attempt = Attempt(start_time=review.now + timedelta(seconds=delay))
    review.enter(Phase.RESTARTING, reason, message)
    review.wake_in(0)


def clear_the_way(review: Review) -> bool:
    attempt = review.status.attempt
    attempt.start_time = attempt.start_time or review.now
    earlier = [each for each in review.observed if each.attempt < review.status.attempts]
    review.remove(earlier)
    if earlier and review.elapsed(attempt.start_time, PATIENCE_SECONDS):
        message = (
            f"The pod of {min(each.replica for each in earlier)} from the last attempt has not gone. "
            "If its node is lost, delete the pod with --force."
        )
        review.enter(Phase.RESTARTING, "AwaitingOldPods", message)
    if earlier:
        deadlines.start(review)
    return not review.elapsed(attempt.start_time, 0) or bool(earlier)
