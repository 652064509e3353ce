"""When a job has succeeded.

Training has ended once the replicas that decide have exited with 0. The other trainers and the evaluator then
get a bounded time to finish, and nothing that they do changes the outcome.
"""

from disttrain.lifecycle.review import Review, State
from disttrain.spec.report import Phase
from disttrain.topology.layout import Duty, Replica


def judge(review: Review) -> bool:
    attempt = review.status.attempt
    if attempt.training_end_time is None:
        if not _training_has_ended(review):
            return False
        attempt.training_end_time = review.now

    grace = {
        Duty.TRAIN: review.layout.grace_after_leader or 0,
        Duty.EVALUATE: review.spec.run_policy.evaluator_grace_seconds,
    }
    awaited = [each for each in review.layout.replicas if each.duty in grace]
    busy = [each for each in awaited if _is_busy(review, each)]
    waiting = [each.name for each in busy if not review.elapsed(attempt.training_end_time, grace[each.duty])]
    if waiting:
        review.enter(Phase.RUNNING, "Finishing", f"Training has ended; waiting for {_some(waiting)}.")
        return True

    message = "Training has finished."
    if trainers := [each.name for each in busy if each.duty is Duty.TRAIN]:
        message += f" Still running, and no longer needed: {_some(trainers)}."
    if evaluators := [each.name for each in busy if each.duty is Duty.EVALUATE]:
        message += (
            f" runPolicy.evaluatorGraceSeconds ({grace[Duty.EVALUATE]}) ran out for {_some(evaluators)}."
        )
    if failed := [each.name for each in awaited if attempt.exits.get(each.name)]:
        message += f" After that, {_some(failed)} failed."
    review.enter(Phase.SUCCEEDED, "Succeeded", message)
    return True


def _training_has_ended(review: Review) -> bool:
    layout, attempt = review.layout, review.status.attempt
    leader_alone = layout.grace_after_leader and review.spec.run_policy.success_policy == "Default"
    deciding = [layout.leader] if leader_alone else layout.on_duty(Duty.TRAIN)
    if attempt.failure_time or any(attempt.exits.get(each.name) != 0 for each in deciding):
        return False
    # One review may see both the end of training and a failure. Whichever came first counts.
    end = max(review.current[each.name].end_time if each.name in review.current else 0 for each in deciding)
    return not any(each.exit_code and each.end_time < end for each in review.current.values())


def _is_busy(review: Review, replica: Replica) -> bool:
    seen = review.current.get(replica.name)
    return seen is not None and seen.state is not State.ENDED


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} others"
