"""A job whose size is changed starts again with new pods, since each pod's TF_CONFIG names all the others."""

from disttrain.lifecycle import attempts
from disttrain.lifecycle.review import Review
from disttrain.spec.report import Phase


def follow(review: Review) -> bool:
    status, size, workers = review.status, len(review.layout.replicas), len(review.layout.computing)
    before, status.workers = status.workers, workers
    # Pods can be made for one size by an operator that dies before it has stored that size.
    misfits = any(
        each.size not in (None, size) and each.attempt == status.pod_of(each.replica)
        for each in review.observed
    )
    if status.phase is Phase.SUSPENDED or status.attempt.training_end_time:
        return False
    if before in (None, workers) and not misfits:
        return False
    attempts.begin_next(review, "Scaled", f"Starting again with {workers} workers.")
    return True
