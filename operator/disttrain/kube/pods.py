"""Reads a pod as the lifecycle sees it: by its main container, whatever its sidecars do."""

from dataclasses import dataclass, replace
from datetime import datetime

from disttrain.kube import injection, labels, secrecy
from disttrain.lifecycle.review import CANNOT_SUPERVISE, Observed, State
from disttrain.spec.model import Json
from disttrain.spec.names import replica_name
from disttrain.telemetry import records
from disttrain.topology import plan

_ON_THEIR_WAY = ("ContainerCreating", "PodInitializing")
_MAX_TEXT = 2000


@dataclass(frozen=True)
class Pod:
    """The little that the operator keeps of a pod."""

    name: str
    uid: str
    ip: str | None
    container: str
    observed: Observed
    final: records.Snapshot | None
    """The supervisor's last word, from the termination message."""
    supervised: bool = False
    stranded: bool = False
    """Its node has stopped reporting, so what its status says may no longer be so."""
    doomed_time: float | None = None
    """Since when it has been on its way out."""


def read(pod: Json, before: Pod | None = None) -> Pod:
    metadata, status = pod["metadata"], pod.get("status", {})
    tags = metadata.get("labels", {})
    name = metadata.get("annotations", {}).get(labels.MAIN_CONTAINER, "")
    state = _named(status.get("containerStatuses", []), name).get("state", {})
    terminated = state.get("terminated")
    final = records.parse(terminated.get("message", "")) if terminated else None

    attempt, size = tags.get(labels.ATTEMPT, ""), metadata.get("annotations", {}).get(labels.SIZE, "")
    main = _named(pod["spec"]["containers"], name)
    seen = Observed(
        replica=replica_name(tags.get(labels.ROLE, ""), tags.get(labels.INDEX, "")),
        attempt=int(attempt) if attempt.isdecimal() else 0,
        state=State.RUNNING if "running" in state else State.STARTING,
        leaving="deletionTimestamp" in metadata,
        leave_by=_time(metadata["deletionTimestamp"]) if metadata.get("deletionGracePeriodSeconds") else None,
        size=int(size) if size.isdecimal() else None,
    )
    if terminated:
        seen = _ended(seen, pod, main, terminated, final)
    elif status.get("phase") in ("Failed", "Succeeded"):
        seen = _never_ran(seen, pod["spec"], status)
    elif seen.state is State.STARTING:
        spec = pod["spec"]
        seen = replace(_waiting(seen, status), placed="nodeName" in spec, gated="schedulingGates" in spec)

    if metadata.get("deletionGracePeriodSeconds") == 0:  # It is gone, but for a finalizer.
        seen = replace(seen, placed=False, lingering=False)

    since, why = _disruption(pod)
    # When a kubelet confirms a deletion, the timestamp moves to after the container's end.
    if since is not None and before and before.doomed_time is not None:
        since = min(since, before.doomed_time)
    if since is not None and (not terminated or seen.end_time >= since):
        seen = replace(seen, interrupted=True, message=why)
    supervised = bool(_named(main.get("env", []), plan.VARIABLE))
    return Pod(
        metadata["name"],
        metadata["uid"],
        status.get("podIP"),
        name,
        seen,
        final,
        supervised,
        _is_stranded(pod),
        since,
    )


def _ended(
    seen: Observed, pod: Json, container: Json, terminated: Json, final: records.Snapshot | None
) -> Observed:
    reason = (
        CANNOT_SUPERVISE if injection.could_not_start(container, terminated) else terminated.get("reason", "")
    )
    if final and final.out_of_memory:
        reason = "OOMKilled"
    text = final.output if final else secrecy.quote(pod["spec"], container, terminated.get("message", ""))
    held = pod["status"].get("phase") == "Running" and pod["spec"].get("activeDeadlineSeconds") != 1
    return replace(
        seen,
        state=State.ENDED,
        exit_code=terminated["exitCode"],
        end_time=(final and final.end_time) or _time(terminated.get("finishedAt")),
        reason=reason,
        output=text.rstrip()[-_MAX_TEXT:],
        run=final.attempt if final else None,
        lingering=held
        and any("running" in each.get("state", {}) for each in pod["status"]["containerStatuses"]),
    )


def _never_ran(seen: Observed, spec: Json, status: Json) -> Observed:
    """The main container has no exit: an init container failed, or the node refused the pod."""
    if status["phase"] == "Succeeded":
        return replace(seen, state=State.ENDED, exit_code=0)
    for each in status.get("initContainerStatuses", []):
        if (ended := each.get("state", {}).get("terminated")) and ended["exitCode"]:
            container = _named(spec.get("initContainers", []), each["name"])
            output = secrecy.quote(spec, container, ended.get("message", ""))[-_MAX_TEXT:]
            message = f"in its init container {each['name']}"
            return replace(
                seen, state=State.ENDED, exit_code=ended["exitCode"], message=message, output=output
            )
    return replace(
        seen, state=State.ENDED, reason=status.get("reason", "Failed"), message=status.get("message", "")
    )


def _waiting(seen: Observed, status: Json) -> Observed:
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    causes = [each.get("state", {}).get("waiting", {}) for each in containers]
    causes += [
        c for c in status.get("conditions", []) if c["type"] == "PodScheduled" and c["status"] == "False"
    ]
    for cause in causes:
        if cause.get("reason") and cause["reason"] not in _ON_THEIR_WAY:
            return replace(seen, reason=cause["reason"], message=cause.get("message", "")[:_MAX_TEXT])
    return seen


def _disruption(pod: Json) -> tuple[float | None, str]:
    """Since when the pod has been on its way out, and why."""
    metadata, status = pod["metadata"], pod.get("status", {})
    if status.get("reason") == "Evicted":
        return 0, status.get("message", "")
    conditions = _conditions(pod)
    if (preempted := conditions.get("TerminationTarget", {})).get("status") == "True":  # By Kueue.
        return _time(preempted.get("lastTransitionTime")), preempted.get("message", "")
    target = conditions.get("DisruptionTarget", {})
    why = target.get("message", "")
    if target.get("reason") == "TerminationByKubelet":  # As when its node shuts down.
        return 0, why
    if "deletionTimestamp" not in metadata:
        return None, ""
    # The timestamp is the end of the grace period, not its start.
    return _time(metadata["deletionTimestamp"]) - metadata.get("deletionGracePeriodSeconds", 0), why


def _is_stranded(pod: Json) -> bool:
    """The node controller clears Ready alone, where a kubelet would clear both."""
    holds = {kind: each["status"] for kind, each in _conditions(pod).items()}
    cleared = (holds.get("Ready"), holds.get("ContainersReady")) == ("False", "True")
    return cleared and not pod["spec"].get("readinessGates")


def _conditions(pod: Json) -> dict[str, Json]:
    return {each["type"]: each for each in pod.get("status", {}).get("conditions", [])}


def _named(items: list[Json], name: str) -> Json:
    return next((each for each in items if each["name"] == name), {})


def _time(text: str | None) -> float:
    return datetime.fromisoformat(text).timestamp() if text else 0
