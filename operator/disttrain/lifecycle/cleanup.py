"""A finished job frees what it holds and keeps its logs. Its outcome never changes again."""

from disttrain.lifecycle.review import DeleteJob, Halt, Review, State


def after_finish(review: Review) -> bool:
    status, policy = review.status, review.spec.run_policy
    if not status.phase.finished:
        return False

    if policy.clean_pod_policy == "All":
        review.remove(review.observed)
    elif policy.clean_pod_policy == "Running":
        review.remove([each for each in review.observed if each.state is not State.ENDED])
        review.actions += [Halt(each) for each in review.observed if each.lingering and not each.leaving]

    ttl = policy.ttl_seconds_after_finished
    if ttl is not None and status.completion_time and review.elapsed(status.completion_time, ttl):
        review.actions.append(DeleteJob())
    return True
