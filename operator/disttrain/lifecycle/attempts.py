"""Attempts follow one another: no process of the next starts while one that it replaces may still run.

A restart has three parts, and each is stored before the next begins. It is decided; every old process is
stopped, and every pod that cannot be kept has gone; the kept pods and new ones start the command.
"""

from collections.abc import Collection
from datetime import timedelta

from disttrain.lifecycle import deadlines
from disttrain.lifecycle.review import Contact, Observed, Review, Verb
from disttrain.spec.report import Phase
from disttrain.spec.status import Attempt

PATIENCE_SECONDS = 60


def record_exits(review: Review) -> bool:
    """Exits go into the status, so a finished replica is not run again when its pod is collected."""
    for name, each in review.current.items():
        # A script that is being deleted may well exit with 0, without having finished.
        if each.exit_code is not None and not each.interrupted:
            review.status.attempt.exits.setdefault(name, each.exit_code)
    return False


def begin_next(
    review: Review,
    reason: str,
    message: str,
    *,
    delay: float = 0,
    in_place: bool = False,
    untouched: Collection[str] = (),
) -> None:
    """The replicas in `untouched` go on as they are."""
    status = review.status
    status.attempt = Attempt(
        start_time=review.now + timedelta(seconds=delay),
        in_place=in_place,
        pods={name: status.pod_of(name) for name in untouched},
        runs={name: status.run_of(name) for name in untouched},
        exits={name: code for name, code in status.attempt.exits.items() if name in untouched},
    )
    status.attempts += 1
    review.enter(Phase.RESTARTING, reason, message)
    review.wake_in(0)


def clear_the_way(review: Review) -> bool:
    status = review.status
    attempt = status.attempt
    attempt.start_time = attempt.start_time or review.now
    # A finalizer can keep a dead pod until its successor exists.
    present = (each for each in review.observed if each.is_alive or not each.leaving)
    earlier = [each for each in present if each.attempt < status.pod_of(each.replica)]
    if not earlier:
        if review.elapsed(attempt.start_time, 0):
            return False
        deadlines.start(review)
        return True

    kept = [each for each in earlier if can_stay(review, each)]
    going = [each for each in earlier if not can_stay(review, each)]
    running = [each for each in kept if not each.held]
    review.remove(going)
    review.order(running, Verb.STOP, status.attempts - 1)
    if not going and not running:
        attempt.pods |= {each.replica: each.attempt for each in kept}
        review.wake_in(0)
    if going and review.elapsed(attempt.start_time, PATIENCE_SECONDS):
        message = (
            f"The pod of {min(each.replica for each in going)} from the last attempt has not gone. "
            "See whether its node answers."
        )
        review.enter(Phase.RESTARTING, "AwaitingOldPods", message)
    deadlines.start(review)
    return True


def can_stay(review: Review, pod: Observed) -> bool:
    attempt = review.status.attempt
    wanted = attempt.in_place and not attempt.launched and pod.replica not in attempt.pods
    # A process that is stuck in a driver survives SIGKILL.
    if not pod.held and review.elapsed(attempt.start_time or review.now, PATIENCE_SECONDS):
        return False
    return (
        wanted and pod.contact in (Contact.UNTRIED, Contact.ANSWERS) and not (pod.leaving or pod.interrupted)
    )
