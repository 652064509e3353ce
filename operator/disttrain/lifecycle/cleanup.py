"""A finished job frees what it holds and keeps its logs. Its outcome never changes again."""

from disttrain.lifecycle.review import DeleteJob, Halt, Review, State
from disttrain.spec.report import Phase
from disttrain.topology.layout import Duty


def after_finish(review: Review) -> bool:
    status, policy = review.status, review.spec.run_policy
    if not status.phase.finished:
        return False

    if policy.clean_pod_policy == "All":
        review.remove(review.observed)
    elif policy.clean_pod_policy == "Running":
        review.remove([each for each in review.observed if each.state is not State.ENDED])
        review.actions += [Halt(each) for each in review.observed if each.lingering and not each.leaving]
    elif status.phase is Phase.FAILED:
        # `None` keeps every pod. It does not let a job train on past its failure or its deadline.
        trainers = {each.name for each in review.layout.on_duty(Duty.TRAIN)}
        busy = [each for each in review.observed if each.state is not State.ENDED and not each.leaving]
        review.actions += [Halt(each) for each in busy if each.replica in trainers]

    ttl = policy.ttl_seconds_after_finished
    if ttl is not None and status.completion_time and review.elapsed(status.completion_time, ttl):
        review.actions.append(DeleteJob())
    return True
