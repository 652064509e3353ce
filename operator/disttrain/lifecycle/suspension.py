"""A suspended job holds no replicas. Resuming it costs no retry."""

from disttrain.lifecycle import attempts
from disttrain.lifecycle.review import Review
from disttrain.spec.report import Phase
from disttrain.spec.status import Attempt


def follow(review: Review) -> bool:
    status = review.status
    was_suspended = status.phase is Phase.SUSPENDED
    if review.spec.suspend:
        if was_suspended:
            review.remove(review.observed)
        else:
            review.wake_in(0)
        status.start_time = None
        status.attempt.launched = status.attempt.launched or bool(review.current)
        review.enter(Phase.SUSPENDED, "Suspended", "The job is suspended; clear spec.suspend to resume it.")
        return True
    if was_suspended and status.attempt.launched:
        attempts.begin_next(review, "Resumed", "The job was resumed.")
        return True
    if was_suspended:
        status.attempt = Attempt()
    return False
