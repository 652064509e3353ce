"""Runs one job on this machine, with the lifecycle and the telemetry that the operator uses."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from disttrain import lifecycle
from disttrain.contact import Line
from disttrain.errors import InputError
from disttrain.lifecycle.review import Action, Order, Remove, Start
from disttrain.local import invocation, machine
from disttrain.local.process import SAVING_GRACE_SECONDS, STOP_GRACE_SECONDS, ReplicaProcess
from disttrain.spec.job import DistTrainJob
from disttrain.spec.report import Failure, Phase
from disttrain.spec.status import Progress, Status
from disttrain.telemetry.meter import Meter
from disttrain.telemetry.output import OutputReader
from disttrain.telemetry.scraper import Endpoint, Scraper, open_scraper
from disttrain.topology import lay_out, plan
from disttrain.topology.layout import Duty

MAX_REPLICAS = 128
_TICK_SECONDS = 0.2
_SCRAPE_SECONDS = 1


class Audience(Protocol):
    def output(self, replica: str, text: str) -> None: ...

    def progress(self, status: Status, progress: Progress) -> None: ...


class LocalJob:
    def __init__(self, job: DistTrainJob, folder: Path, cores_each: int | None = None) -> None:
        """Checks all that can be checked, and starts nothing.

        With `cores_each`, a replica is held to that many cores a process. Without, they share the machine.
        """
        job = job.model_copy(update={"spec": job.spec.model_copy(update={"suspend": False})})
        wanted = lay_out(job).replicas
        if len(wanted) > MAX_REPLICAS:
            raise InputError(
                f"spec.roles: one machine runs at most {MAX_REPLICAS} replicas; use `disttrain submit`"
            )
        ports = iter(machine.free_ports(2 * len(wanted)))
        addresses = {each.name: f"{machine.LOOPBACK}:{next(ports)}" for each in wanted}
        self._record_ports = {each.name: next(ports) for each in wanted}

        asks_for_gpus = any(each.gpus for each in wanted)
        available = machine.gpus() if asks_for_gpus else []
        layout = lay_out(job, addresses.__getitem__, use_gpus=bool(available))
        gpus = machine.share_gpus(layout.replicas, available)
        self._invocations = {
            each.name: invocation.prepare(
                job,
                each,
                each.env | plan.tf_config(layout, each) | {"CUDA_VISIBLE_DEVICES": ",".join(gpus[each.name])},
                folder,
            )
            for each in layout.replicas
        }
        notes = [*layout.notes, *(note for each in self._invocations.values() for note in each.notes)]
        if asks_for_gpus and not available:
            notes.append("The job asks for GPUs and this machine has none, so it runs on the CPU.")

        self.meter = Meter(job, replace(layout, notes=list(dict.fromkeys(notes))))
        self._folder = folder
        self._cores = machine.share_cores(layout.replicas, cores_each) if cores_each else {}
        self._cpus = {
            each.name: cores_each * each.processes if cores_each else machine.cores() / len(layout.computing)
            for each in layout.replicas
        }
        self._processes: dict[str, ReplicaProcess] = {}
        self._readers: dict[tuple[str, int], OutputReader] = {}
        self._token = secrets.token_hex(16)
        self._scrape_time = 0.0

    async def run(self, log_folder: Path, audience: Audience, interrupted: asyncio.Event) -> Status:
        """Returns the final status, with its report. No process outlives the call."""
        job = self.meter.job
        with TemporaryDirectory(prefix="disttrain-") as scratch:
            async with open_scraper() as scraper:
                try:
                    while not job.status.phase.finished and not interrupted.is_set():
                        await self._read(audience)
                        actions = self._decide()
                        await self._carry_out(actions, log_folder, Path(scratch), scraper, audience)
                        audience.progress(job.status, self.meter.progress(time.time()))
                        await asyncio.sleep(0 if job.status.phase.finished else _TICK_SECONDS)
                finally:
                    await self._stop(list(self._processes), audience)

        now = datetime.now(UTC)
        if not job.status.phase.finished:
            job.status.failure = Failure(reason="Interrupted", message="The run was interrupted.")
            job.status.enter(Phase.FAILED, job.status.failure.reason, job.status.failure.message, now)
        self.meter.annotate(job.status, now)
        return job.status

    def _decide(self) -> list[Action]:
        job, now = self.meter.job, datetime.now(UTC)
        review = lifecycle.decide(
            job, self.meter.layout, [each.observe() for each in self._processes.values()], now
        )
        job.status = review.status
        return review.actions

    async def _carry_out(
        self, actions: Sequence[Action], log_folder: Path, scratch: Path, scraper: Scraper, audience: Audience
    ) -> None:
        if removed := [each.target.replica for each in actions if isinstance(each, Remove)]:
            await self._stop(removed, audience)
        for action in actions:
            if isinstance(action, Start):
                name = action.replica
                await self._start(action, scraper, log_folder / f"{name}.log", scratch / name)
        orders = [each for each in actions if isinstance(each, Order)]
        await asyncio.gather(*(self._processes[each.target.replica].line.ask(each) for each in orders))

    async def _start(self, action: Start, scraper: Scraper, log_file: Path, final_file: Path) -> None:
        spec, layout, name = self.meter.job.spec, self.meter.layout, action.replica
        place = {
            "listen": f"{machine.LOOPBACK}:{self._record_ports[name]}",
            "finalFile": str(final_file),
            "stopGraceSeconds": SAVING_GRACE_SECONDS if spec.checkpoint else STOP_GRACE_SECONDS,
            "attempt": action.attempt,
            "token": self._token,
            "cpus": self._cpus[name],
        }
        call = self._invocations[name]
        call = replace(call, env=call.env | plan.supervisor_plan(spec, layout, layout.by_name[name], place))
        endpoint = Endpoint(machine.LOOPBACK, self._record_ports[name], self._token, name)
        line = Line(scraper, self.meter, name, action.attempt, endpoint)
        process = ReplicaProcess(name, action.attempt, line, log_file, final_file)
        try:
            with machine.confined_to(self._cores.get(name)):
                await process.start(call, self._folder)
        except OSError as error:
            raise InputError(
                f"{name} cannot be started ({error.strerror}); check its command and env"
            ) from None
        self._processes[name] = process

    async def _stop(self, names: Sequence[str], audience: Audience) -> None:
        await asyncio.gather(*(self._processes[name].stop() for name in names))
        await self._read(audience)
        for name in names:
            del self._processes[name]

    async def _read(self, audience: Audience) -> None:
        ledger, now = self.meter.ledger, time.time()
        due = now - self._scrape_time >= _SCRAPE_SECONDS
        self._scrape_time = now if due else self._scrape_time
        from_output = not self.meter.probes_count

        async def read(process: ReplicaProcess) -> None:
            name, attempt = process.replica, process.line.run
            if ledger.run(name, attempt).ended:
                return
            ended = not process.running
            if text := process.new_output():
                audience.output(name, text)
            if from_output and self.meter.layout.by_name[name].duty is Duty.TRAIN and (text or ended):
                reader = self._readers.setdefault(
                    (name, attempt), OutputReader(self.meter.job.spec.throughput)
                )
                reader.feed(text + "\n" * ended)
                ledger.enter_output(name, attempt, reader)
            if ended and (final := process.final()):
                ledger.enter(name, final.attempt or attempt, final, now)
            elif due and not ended:
                await process.line.ask()
            ledger.run(name, attempt).ended = ended

        await asyncio.gather(*map(read, self._processes.values()))
