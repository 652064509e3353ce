"""Which replica an attempt's failure is due to. One that goes takes its peers down, and they are not it."""

import signal

from disttrain.lifecycle.review import Contact, Observed, Review
from disttrain.spec.report import Failure

LOST = "ReplicaLost"
PREEMPTED = "Preempted"
_PREEMPTED_EXIT_CODE = 42
"""With which TensorFlow's PreemptionCheckpointHandler, and `spec.checkpoint`, end after they have saved."""
_SIGNALS = {128 + each: each.name for each in signal.Signals}


def lost(review: Review) -> list[Failure]:
    """The replicas that were taken away before they had ended."""
    attempt, found = review.status.attempt, []
    for name in review.layout.by_name:
        seen = review.current.get(name)
        existed = attempt.launched or name in attempt.pods
        if name not in attempt.exits and (seen.interrupted if seen else existed):
            cause = f": {seen.message}" if seen and seen.message else "."
            found.append(Failure(reason=LOST, message=f"{name} was deleted or evicted{cause}", replica=name))
    return found


def failed(review: Review) -> list[Failure]:
    """The replicas that have ended badly, earliest first."""
    ended = [each for each in review.current.values() if each.has_failed and not each.interrupted]
    found = [_failure_of(each) for each in sorted(ended, key=lambda each: each.end_time)]
    named = {each.replica for each in ended}
    return found + [
        Failure(
            reason="ReplicaFailed", message=f"{name} exited with code {code}.", replica=name, exit_code=code
        )
        for name, code in review.status.attempt.exits.items()
        if code and name not in named
    ]


def silent(review: Review) -> list[Failure]:
    """The replicas that have neither ended nor go on. Their peers fail or hang for want of them."""
    found = []
    for name, each in review.running.items():
        if each.contact is Contact.SILENT:
            message = f"{name} stopped answering; its node or its network is lost."
            found.append(Failure(reason=LOST, message=message, replica=name))
        elif each.activity and each.activity.frozen:
            found.append(Failure(reason="Stalled", message=f"A process of {name} is frozen.", replica=name))
    return found


def _failure_of(replica: Observed) -> Failure:
    name, code, reason = replica.replica, replica.exit_code, "ReplicaFailed"
    if replica.reason == "OOMKilled":
        reason, message = (
            "OutOfMemory",
            f"{name} ran out of memory (exit code {code}); raise its memory limit.",
        )
    elif code is None:
        message = f"{name} could not run ({replica.reason}): {replica.message}"
    elif code == _PREEMPTED_EXIT_CODE:
        reason, message = PREEMPTED, f"{name} exited with code {code}, as after a preemption checkpoint."
    else:
        details = [each for each in (_SIGNALS.get(code), replica.message) if each]
        message = f"{name} exited with code {code}" + (f" ({'; '.join(details)})." if details else ".")
    return Failure(
        reason=reason, message=message, replica=name, exit_code=code, output=replica.output or None
    )
