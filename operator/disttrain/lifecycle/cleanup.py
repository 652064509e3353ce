"""A finished job frees what it holds and keeps its logs. Its outcome never changes again."""

from disttrain.lifecycle.review import DeleteJob, Halt, Observed, Order, Review, State, Verb
from disttrain.spec.report import Phase
from disttrain.topology.layout import Duty


def after_finish(review: Review) -> bool:
    status, policy = review.status, review.spec.run_policy
    if not status.phase.finished:
        return False

    # A supervisor that misses this order ends by itself, since nobody is in touch with it any more.
    alive = [each for each in review.observed if each.held or each.state is not State.ENDED]
    held = [each for each in alive if each.held or _has_exited(review, each)]
    busy = [each for each in alive if not (each.held or _has_exited(review, each))]
    review.actions += [Order(each, Verb.END, status.attempts) for each in held if not each.leaving]

    if policy.clean_pod_policy == "All":
        review.remove(review.observed)
    elif policy.clean_pod_policy == "Running":
        review.remove(busy)
        review.actions += [Halt(each) for each in review.observed if each.lingering and not each.leaving]
    elif review.spec.gang:
        # One pod that lives on holds the whole gang's quota. One that never started has no logs to keep.
        review.remove([each for each in busy if not each.placed])
        lingering = [each for each in review.observed if each.lingering]
        review.actions += [Halt(each) for each in busy + lingering if each.placed and not each.leaving]
    elif status.phase is Phase.FAILED:
        # `None` keeps every pod. It does not let a job train on past its failure or its deadline.
        trainers = {each.name for each in review.layout.on_duty(Duty.TRAIN)}
        review.actions += [Halt(each) for each in busy if each.replica in trainers and not each.leaving]

    ttl = policy.ttl_seconds_after_finished
    if ttl is not None and status.completion_time and review.elapsed(status.completion_time, ttl):
        review.actions.append(DeleteJob())
    return True


def _has_exited(review: Review, pod: Observed) -> bool:
    return pod.replica in review.status.attempt.exits and pod.attempt == review.status.pod_of(pod.replica)
