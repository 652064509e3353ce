"""What to do about a job: from its spec, its status, its replicas and the time to actions and a new status.

Pure and level-triggered. A back end carries out the actions and then stores the status; if either fails it
asks again. Nothing is destroyed on the strength of a status that has not been stored: an outcome or a new
attempt is recorded in one review, and acted on in the next.
"""

from collections.abc import Sequence
from datetime import datetime

from disttrain.lifecycle import (
    attempts,
    cleanup,
    deadlines,
    failure,
    gang,
    launch,
    scaling,
    success,
    suspension,
)
from disttrain.lifecycle.review import Observed, Obstacle, Review
from disttrain.spec.job import DistTrainJob
from disttrain.spec.report import Failure, Phase
from disttrain.spec.status import Status
from disttrain.topology.layout import Layout

# In order of precedence. A policy returns True when the later ones have no say.
_POLICIES = (
    gang.disband,
    cleanup.after_finish,
    attempts.record_exits,
    success.judge,
    scaling.follow,
    suspension.follow,
    deadlines.active,
    gang.keep_whole,
    attempts.clear_the_way,
    failure.judge,
    gang.follow_the_queue,
    launch.start_replicas,
    deadlines.start,
    gang.give_back,
)


def decide(
    job: DistTrainJob,
    layout: Layout,
    observed: Sequence[Observed],
    now: datetime,
    obstacle: Obstacle | None = None,
) -> Review:
    review = Review(job.spec, layout, observed, now, job.status.model_copy(deep=True), obstacle)
    for policy in _POLICIES:
        if policy(review):
            break
    return review


def rejected(status: Status, message: str, now: datetime) -> Status:
    """The end of a job whose spec cannot be laid out."""
    status = status.model_copy(deep=True, update={"failure": Failure(reason="InvalidSpec", message=message)})
    status.enter(Phase.FAILED, "InvalidSpec", message, now)
    return status
