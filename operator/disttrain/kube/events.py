"""Events, derived from what changed between two statuses, so that each is sent once."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime

from disttrain.kube.api import Api, ApiError, path_of
from disttrain.spec import names
from disttrain.spec.model import Json
from disttrain.spec.status import Status

_NORMAL = {
    "Queued",
    "Starting",
    "Running",
    "Finishing",
    "Succeeded",
    "Suspended",
    "Resumed",
    "Scaled",
    "Note",
    "Healthy",
}
_MAX_MESSAGE = 1000

log = logging.getLogger(__name__)


def changes(old: Status, new: Status, layout_notes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each as a reason and a message."""
    if not old.conditions:
        yield from (("Note", note) for note in layout_notes)
    yield from (("ProbeWarning", note) for note in new.counts.notes if note not in old.counts.notes)
    for kind in ("StepMetrics", "Scaled", "Running"):
        before, after = old.condition(kind), new.condition(kind)
        again = kind == "Running" and new.attempts != old.attempts
        if (
            after
            and after.reason != "Counting"
            and (before is None or before.reason != after.reason or again)
        ):
            yield after.reason, after.message
    for finding in new.findings:
        if finding.key in new.announced and finding.key not in old.announced:
            yield finding.code, f"{finding.evidence} {finding.advice}"


async def send(api: Api, job: Json, reason: str, message: str, now: datetime) -> None:
    metadata = job["metadata"]
    fields = {"namespace": metadata["namespace"], "job": metadata["name"], "reason": reason}
    log.info("%s/%s %s: %s", *fields.values(), message.partition("\n")[0], extra=fields)
    time = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": f"{metadata['name']}."},
        "involvedObject": {"apiVersion": names.API_VERSION, "kind": names.KIND}
        | {key: metadata[key] for key in ("name", "namespace", "uid")},
        "type": "Normal" if reason in _NORMAL else "Warning",
        "reason": reason,
        "message": message
        if len(message) <= _MAX_MESSAGE
        else f"{message[:200]} ... {message[205 - _MAX_MESSAGE :]}",
        "source": {"component": "disttrain"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
    try:
        await api.create(path_of("events", metadata["namespace"]), event)
    except ApiError as error:
        log.warning("Could not record an Event for %s: %s", metadata["name"], error)
