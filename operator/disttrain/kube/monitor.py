"""Fills one job's ledger: from its supervisors, their termination messages and, failing those, its logs."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from disttrain.kube import health, objects
from disttrain.kube.api import Api, ApiError, path_of
from disttrain.kube.pods import Pod
from disttrain.lifecycle.review import State
from disttrain.telemetry.meter import Meter
from disttrain.telemetry.output import OutputReader
from disttrain.telemetry.scraper import Scraper
from disttrain.topology.layout import Duty

PROBE_PATIENCE_SECONDS = 30
"""How long a supervised job may go without a counted step before its log is read as well."""
_CONCURRENCY = 32
"""For one job, so that a large one whose pods do not answer cannot use up the scraper."""
_LOG_TIMEOUT_SECONDS = 5
_LOG_LIMITS = {"tailLines": 5000, "limitBytes": 4 << 20}

log = logging.getLogger(__name__)


@dataclass
class _Log:
    reader: OutputReader
    read_to: str = ""
    """The timestamp of the last line that was read."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Monitor:
    def __init__(self, api: Api, scraper: Scraper, meter: Meter) -> None:
        self.meter = meter
        self._api, self._scraper = api, scraper
        self._logs: dict[str, _Log] = {}
        self._since = time.monotonic()
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    async def read_running(self, pods: Sequence[Pod]) -> None:
        running = [each for each in self._ours(pods) if each.observed.state is State.RUNNING]
        await asyncio.gather(*map(self._scrape, running))
        patient = time.monotonic() - self._since < PROBE_PATIENCE_SECONDS
        await self._read_logs([each for each in running if not (patient and self._is_supervised(each))])

    async def read_ended(self, pods: Sequence[Pod]) -> None:
        ledger = self.meter.ledger
        ended = [each for each in self._ours(pods) if each.observed.state is State.ENDED]
        fresh = [each for each in ended if not ledger.run(each.observed.replica, each.observed.attempt).ended]
        for pod in fresh:
            if pod.final:
                ledger.enter(pod.observed.replica, pod.observed.attempt, pod.final, time.time())
        await self._read_logs(fresh)
        for pod in fresh:
            ledger.run(pod.observed.replica, pod.observed.attempt).ended = True
            self._logs.pop(pod.uid, None)

    def _ours(self, pods: Sequence[Pod]) -> list[Pod]:
        return [each for each in pods if each.observed.replica in self.meter.layout.by_name]

    def _is_supervised(self, pod: Pod) -> bool:
        return objects.is_supervised(self.meter.job, self.meter.layout.by_name[pod.observed.replica])

    async def _scrape(self, pod: Pod) -> None:
        ledger, seen = self.meter.ledger, pod.observed
        if pod.ip and self._is_supervised(pod):
            cursor = ledger.run(seen.replica, seen.attempt).cursor
            health.SCRAPES.inc()
            async with self._slots:
                snapshot = await self._scraper.read(pod.ip, objects.records_port(self.meter.job), cursor)
            if snapshot:
                ledger.enter(seen.replica, seen.attempt, snapshot, time.time())
            else:
                health.SCRAPE_FAILURES.inc()

    async def _read_logs(self, pods: Sequence[Pod]) -> None:
        if pods and not self.meter.probes_count:
            trainers = [
                each for each in pods if self.meter.layout.by_name[each.observed.replica].duty is Duty.TRAIN
            ]
            await asyncio.gather(*map(self._read_log, trainers))

    async def _read_log(self, pod: Pod) -> None:
        job = self.meter.job
        state = self._logs.setdefault(pod.uid, _Log(OutputReader(job.spec.throughput)))
        async with state.lock, self._slots:
            query: dict[str, str | int] = {"container": pod.container, "timestamps": "true", **_LOG_LIMITS}
            if state.read_to:
                query["sinceTime"] = state.read_to
            try:
                async with asyncio.timeout(_LOG_TIMEOUT_SECONDS):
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
                self.meter.ledger.enter_output(pod.observed.replica, pod.observed.attempt, state.reader)
