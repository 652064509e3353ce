"""Starts the replicas that are missing, and says what the job is waiting for."""

from disttrain.lifecycle.review import Contact, Review, Start, State, Verb
from disttrain.spec.report import Failure, Phase


def start_replicas(review: Review) -> bool:
    status, obstacle = review.status, review.obstacle
    status.grouped = bool(review.spec.gang)
    if obstacle and obstacle.permanent:
        review.fail(Failure(reason="InvalidSpec", message=obstacle.message))
        return True

    waiting = Phase.PENDING if status.attempts == 1 else Phase.RESTARTING
    if obstacle:
        review.enter(waiting, "CannotCreate", obstacle.message)
        return False

    # After a change of operator, a kept pod has to say whether it has begun.
    unasked = [each for each in review.running.values() if each.attempt < status.run_of(each.replica)]
    review.order([each for each in unasked if each.contact is Contact.UNTRIED], Verb.REPORT, status.attempts)

    missing = [
        name
        for name in review.layout.by_name
        if name not in review.current and name not in status.attempt.exits
    ]
    review.actions += [Start(name, status.attempts) for name in missing]
    for name, each in review.current.items():
        if each.state is State.STARTING and each.held:
            review.order([each], Verb.START, status.run_of(name))
    status.attempt.launched = True

    starting = [
        review.current[name]
        for name in sorted(review.current)
        if review.current[name].state is State.STARTING
    ]
    stuck = next((each for each in starting if each.reason), None)
    if status.attempt.queued:
        cause = f" {stuck.replica}: {stuck.message}" if stuck and not stuck.gated else ""
        review.enter(waiting, "Queued", f"The pods wait to be admitted together.{cause}")
    elif stuck:
        review.enter(waiting, stuck.reason, f"{stuck.replica}: {stuck.message}")
    elif starting or missing:
        review.enter(waiting, "Starting", "The replicas are starting.")
    else:
        review.enter(Phase.RUNNING, "Running", "Every replica has started.")
    return False
