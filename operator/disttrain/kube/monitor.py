"""Keeps in touch with one job's supervisors, and fills its ledger from them, their last words or their logs.

Rounds and orders run in the background and queue the job when they are done, so a pod that does not answer
holds up no pass.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Hashable, Sequence
from dataclasses import replace
from typing import Any

from disttrain.contact import Line
from disttrain.kube import health, objects
from disttrain.kube.api import Api
from disttrain.kube.pod_logs import PodLogs
from disttrain.kube.pods import Pod
from disttrain.lifecycle.review import Observed, Order, State, Verb
from disttrain.spec.report import Phase
from disttrain.telemetry.meter import Meter
from disttrain.telemetry.scraper import Endpoint, Scraper
from disttrain.topology.layout import Duty

PROBE_PATIENCE_SECONDS = 30
"""How long a supervised job may go without a counted step before its log is read as well."""
_CONCURRENCY = 32
"""For one job, so that a large one whose pods do not answer cannot use up the scraper."""

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, api: Api, scraper: Scraper, meter: Meter, revisit: Callable[[], None]) -> None:
        self.meter = meter
        self._scraper, self._revisit = scraper, revisit
        self._logs = PodLogs(api, meter)
        self._lines: dict[str, Line] = {}
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._since = time.monotonic()
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def observe(self, pods: Sequence[Pod]) -> list[Pod]:
        """The job's pods, with what their supervisors have said."""
        for uid in self._lines.keys() - {each.uid for each in pods}:
            del self._lines[uid]
            if listening := self._tasks.get(("ending", uid)):
                listening.cancel()
        return [replace(each, observed=self._observed(each)) for each in pods]

    def begin_round(self, pods: Sequence[Pod]) -> None:
        async def round_() -> None:
            await self.read_running(pods)
            if self.meter.job.status.phase in (Phase.RUNNING, Phase.RESTARTING):
                self._revisit()

        if any(each.observed.state is State.RUNNING for each in pods):
            self._spawn("round", round_)

    def give(self, order: Order, pod: Pod) -> None:
        async def deliver() -> None:
            if await self._ask(pod, order) and order.verb is not Verb.END:
                self._revisit()

        self._spawn((order.verb, pod.uid), deliver)

    async def read_running(self, pods: Sequence[Pod], *, only_answering: bool = False) -> None:
        running = [each for each in pods if each.observed.state is State.RUNNING]
        lines = ((each, self._line(each)) for each in running)
        await asyncio.gather(
            *(self._ask(pod) for pod, line in lines if line and not (only_answering and line.misses))
        )
        patient = time.monotonic() - self._since < PROBE_PATIENCE_SECONDS
        await self._read_logs([each for each in running if not (patient and each.supervised)])

    async def read_ended(self, pods: Sequence[Pod]) -> None:
        ledger = self.meter.ledger
        ended = [each for each in pods if each.observed.state is State.ENDED]
        fresh = [each for each in ended if not ledger.run(each.observed.replica, self._run(each)).ended]
        for pod in fresh:
            if pod.final:
                ledger.enter(pod.observed.replica, self._run(pod), pod.final, time.time())
        await self._read_logs(fresh)
        for pod in fresh:
            ledger.run(pod.observed.replica, self._run(pod)).ended = True
            self._logs.forget(pod)

    def _observed(self, pod: Pod) -> Observed:
        line = self._line(pod)
        if line is None:
            return pod.observed
        seen = line.completed(pod.observed)
        if pod.stranded and line.misses and not seen.interrupted:
            return replace(seen, interrupted=True, message="its node is lost.")
        return seen

    def _line(self, pod: Pod) -> Line | None:
        job, seen = self.meter.job, pod.observed
        if not (pod.supervised and pod.ip and seen.state is State.RUNNING):
            return None
        if pod.uid not in self._lines:
            endpoint = Endpoint(pod.ip, objects.records_port(job), objects.token(job), seen.replica)
            self._lines[pod.uid] = Line(self._scraper, self.meter, seen.replica, seen.attempt, endpoint)
        return self._lines[pod.uid]

    def _run(self, pod: Pod) -> int:
        seen, line = pod.observed, self._lines.get(pod.uid)
        return seen.run or (line.run if line else seen.attempt)

    async def _ask(self, pod: Pod, order: Order | None = None) -> bool:
        line = self._lines.get(pod.uid)
        if line is None:
            return False
        health.SCRAPES.inc()
        async with self._slots:
            answered = await line.ask(order)
        if not answered:
            health.SCRAPE_FAILURES.inc()
        elif line.is_training and pod.uid in self._lines and not self.meter.job.status.phase.finished:
            self._spawn(("ending", pod.uid), lambda: self._listen(line))
        return answered

    async def _listen(self, line: Line) -> None:
        """So that a failure is known when it happens, and not at the next round."""
        if await self._scraper.await_ending(line.endpoint) and await line.ask():
            self._revisit()

    async def _read_logs(self, pods: Sequence[Pod]) -> None:
        async def read(pod: Pod) -> None:
            async with self._slots:
                await self._logs.read(pod, self._run(pod))

        if pods and not self.meter.probes_count:
            trainers = {each.name for each in self.meter.layout.on_duty(Duty.TRAIN)}
            await asyncio.gather(*(read(each) for each in pods if each.observed.replica in trainers))

    def _spawn(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Unless the same is under way."""

        def done(task: asyncio.Task[None]) -> None:
            del self._tasks[key]
            if not task.cancelled() and task.exception():
                log.error("Could not read the trainers of %s", self.meter.job.name, exc_info=task.exception())

        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(done)
