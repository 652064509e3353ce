"""A job runs whole or holds nothing: with a gang scheduler, and without one.

A scheduler admits one set of pods. So where one pod must be replaced, all are, and the new set queues again.
"""

from disttrain.lifecycle import attempts
from disttrain.lifecycle.review import Disband, Review
from disttrain.spec.report import Phase
from disttrain.spec.status import Attempt
from disttrain.topology.layout import Duty, Layout

FIRST_PAUSE_SECONDS = 15
MAX_PAUSE_SECONDS = 300


def disband(review: Review) -> bool:
    """A group holds its share of the queue even when it has no pods."""
    status = review.status
    idle = status.phase.finished or status.phase is Phase.SUSPENDED
    if status.grouped and idle and not any(each.is_alive for each in review.observed):
        review.actions.append(Disband())
        status.grouped = False
    return False


def keep_whole(review: Review) -> bool:
    attempt = review.status.attempt
    undecided = review.layout.by_name.keys() - attempt.pods.keys()
    if not review.spec.gang or attempt.launched or not (attempt.in_place or attempt.pods):
        return False
    if undecided <= {each.replica for each in review.observed if attempts.can_stay(review, each)}:
        return False
    review.status.attempt = Attempt(start_time=attempt.start_time)
    review.wake_in(0)
    return True


def follow_the_queue(review: Review) -> bool:
    attempt, pods = review.status.attempt, review.current.values()
    unplaced = _is_placed_whole(review) and bool(pods) and not any(each.placed for each in pods)
    queued = (unplaced or any(each.gated for each in pods)) and not _is_refused(review)
    if attempt.queued and not queued:
        attempt.deadline_start_time = review.now
    attempt.queued = queued
    return False


def give_back(review: Review) -> bool:
    """Two jobs that each hold half of what they need would wait for each other for ever."""
    status, limit = review.status, review.spec.run_policy.partial_start_seconds
    attempt, pods = status.attempt, review.current
    # Where some replicas were not restarted, they are training.
    training = attempt.runs or attempt.exits or any(each.activity for each in pods.values())
    placed = {name for name, each in pods.items() if each.placed}
    if _is_refused(review):
        # A gang is not placed until it is whole, but its pods count against a quota.
        held, got = (set(pods), "were made") if review.spec.gang else (placed, "got a node")
        lacking = _awaited(review.layout) - held
    else:
        held, got = placed, "got a node"
        lacking = set() if _is_placed_whole(review) else _awaited(review.layout) & (pods.keys() - placed)
    if not (limit and held and lacking) or attempt.queued or training:
        attempt.partial_time = None
        return False
    attempt.partial_time = attempt.partial_time or review.now
    if not review.elapsed(attempt.partial_time, limit):
        return False

    # Jobs that gave way to each other must not come back together.
    spread = 1 - review.now.microsecond / 2e6
    pause = round(min(FIRST_PAUSE_SECONDS * 2 ** min(attempt.retreats, 16), MAX_PAUSE_SECONDS) * spread)
    waiting = status.condition("Running")
    message = (
        f"Only {len(held)} of {len(review.layout.replicas)} pods {got} in {limit} s, so they give way; "
        f"trying again in {pause} s. {waiting.message if waiting else ''}"
    )
    review.actions.clear()
    attempts.begin_next(review, "PartialStart", message.rstrip(), delay=pause)
    status.attempt.retreats = attempt.retreats + 1
    status.attempt.deadline_start_time = attempt.deadline_start_time or attempt.start_time
    return True


def _is_placed_whole(review: Review) -> bool:
    """Kueue only admits a gang. The usual scheduler then places its pods one by one."""
    return review.spec.gang not in (None, "kueue")


def _is_refused(review: Review) -> bool:
    return review.obstacle is not None and len(review.current) < len(review.layout.replicas)


def _awaited(layout: Layout) -> set[str]:
    """Training starts without an evaluator, and only a chief waits for asynchronous workers."""
    awaited = [layout.leader, *layout.on_duty(Duty.SERVE)]
    if layout.synchronous or layout.leader.task.type != "worker":
        awaited += layout.on_duty(Duty.TRAIN)
    return {each.name for each in awaited}
