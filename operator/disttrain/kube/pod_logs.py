"""Reads throughput from the logs of a job in which no probe counts."""

import asyncio
import logging
from dataclasses import dataclass, field

from disttrain.kube.api import Api, ApiError, path_of
from disttrain.kube.pods import Pod
from disttrain.telemetry.meter import Meter
from disttrain.telemetry.output import OutputReader

_TIMEOUT_SECONDS = 5
_LIMITS = {"tailLines": 5000, "limitBytes": 4 << 20}

log = logging.getLogger(__name__)


@dataclass
class _Log:
    reader: OutputReader
    read_to: str = ""
    """The timestamp of the last line that was read."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class PodLogs:
    def __init__(self, api: Api, meter: Meter) -> None:
        self._api, self._meter = api, meter
        self._logs: dict[str, _Log] = {}

    def forget(self, pod: Pod) -> None:
        self._logs.pop(pod.uid, None)

    async def read(self, pod: Pod, attempt: int) -> None:
        job = self._meter.job
        state = self._logs.setdefault(pod.uid, _Log(OutputReader(job.spec.throughput)))
        async with state.lock:
            query: dict[str, str | int] = {"container": pod.container, "timestamps": "true", **_LIMITS}
            if state.read_to:
                query["sinceTime"] = state.read_to
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    path = path_of("pods", job.namespace, pod.name, "log")
                    chunks = [each async for each in self._api.stream(path, **query)]
            except (ApiError, TimeoutError) as error:
                log.debug("No log from %s: %s", pod.name, error)
                return
            # The server rounds `sinceTime` down to a second, so some lines come twice.
            lines = (each.partition(" ") for each in b"".join(chunks).decode(errors="replace").split("\n"))
            fresh = [
                (stamp, text)
                for stamp, _, text in lines
                if stamp > state.read_to and stamp.endswith(("Z", ":00"))
            ]
            if fresh:
                state.read_to = fresh[-1][0]
                await asyncio.to_thread(state.reader.feed, "".join(f"{text}\n" for _, text in fresh))
                self._meter.ledger.enter_output(pod.observed.replica, attempt, state.reader)
