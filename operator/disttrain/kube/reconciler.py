"""One pass over one job: look, decide, act, and write the status once, if nobody else has changed the job."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from disttrain import lifecycle
from disttrain.errors import InputError
from disttrain.kube import events, objects
from disttrain.kube.api import JOBS, Api, ApiError, path_of
from disttrain.kube.baselines import Baselines
from disttrain.kube.creation import Refused
from disttrain.kube.executor import Executor
from disttrain.kube.monitor import Monitor
from disttrain.kube.pods import Pod
from disttrain.kube.site import Site
from disttrain.kube.view import ClusterView, key_of
from disttrain.lifecycle.review import Obstacle, Review
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json
from disttrain.spec.parse import parse_job
from disttrain.spec.report import Phase
from disttrain.spec.status import Status
from disttrain.telemetry.meter import Meter
from disttrain.telemetry.scraper import Scraper
from disttrain.topology import lay_out
from disttrain.topology.layout import Layout

REFUSAL_RETRY_SECONDS = (1, 30)
"""A refused creation is tried again after a fifth of the time waited so far, within these bounds."""
BASELINE_RETRY_SECONDS = 30


class _Refusal(NamedTuple):
    obstacle: Obstacle
    until: datetime


class Reconciler:
    def __init__(self, api: Api, view: ClusterView, scraper: Scraper, site: Site) -> None:
        self._api, self._view, self._scraper = api, view, scraper
        self._executor = Executor(api, view, site)
        self._baselines = Baselines(api, self._revisit_group)
        self.monitors: dict[str, Monitor] = {}
        self._refusals: dict[str, _Refusal] = {}

    def meters(self) -> list[Meter]:
        # A job and its successor of the same name overlap for a moment, and must not share series.
        return [each.meter for key, each in self.monitors.items() if self._view.jobs.of(key)]

    def forget(self, key: str) -> None:
        if monitor := self.monitors.pop(key, None):
            monitor.close()
        self._refusals.pop(key, None)
        self._executor.trainers.forget(key)
        self._view.departed.pop(key, None)

    async def reconcile(self, key: str) -> float | None:
        stored = next(iter(self._view.jobs.of(key)), None)
        if stored is None or "deletionTimestamp" in stored["metadata"]:
            self.forget(key)
            return None
        try:
            monitor, refusal = self._monitor_at_a_size_that_runs(key, stored)
        except InputError as error:  # What the CRD's rules cannot see.
            job = _without_replicas(stored)
            if not job.status.phase.finished:
                await self._write(
                    stored, job.status, lifecycle.rejected(job.status, str(error), datetime.now(UTC)), ()
                )
                return None
            monitor, refusal = self._start_monitor(key, Meter(job, Layout([], synchronous=True))), ""

        meter, old = monitor.meter, monitor.meter.job.status
        if self._may_be_behind(key, meter):
            await self._view.refresh_pods(meter.job)
        departed = list(self._view.departed.get(key, []))
        # A standby has collected pods that the leader before it dealt with long ago.
        news = (each for each in departed if each.observed.attempt >= old.pod_of(each.observed.replica))
        pods = [*(news if old.attempt.launched else departed), *self._view.pods.of(key)]
        if not old.phase.finished:
            await monitor.read_ended(pods)

        now = datetime.now(UTC)
        review = await self._decide_and_act(monitor, monitor.observe(pods), now)
        if not old.phase.finished:
            replaced = review.status.attempts > old.attempts and not review.status.attempt.in_place
            if review.status.phase.finished or replaced:
                # The last chance to hear from replicas that will be stopped.
                await monitor.read_running(pods, only_answering=True)
            meter.annotate(review.status, now)
            if refusal or old.condition("Scaled"):
                reason = "ScaleRefused" if refusal else "Scaled"
                review.status.set_condition(
                    "Scaled", not refusal, reason, refusal or "The size is applied.", now
                )
        # A finished job too: its group's baseline may come later.
        if not await self._baselines.annotate(meter, review.status):
            review.wake_in(BASELINE_RETRY_SECONDS)
        await self._write(stored, old, review.status, meter.layout.notes)

        if departed:
            del self._view.departed[key][: len(departed)]
            return 0
        return review.wake_after

    def _revisit_group(self, namespace: str, group: str) -> None:
        for key, each in self.monitors.items():
            if (each.meter.job.namespace, each.meter.job.spec.scaling_group) == (namespace, group):
                self._view.revisit(key)

    def _monitor_at_a_size_that_runs(self, key: str, stored: Json) -> tuple[Monitor, str]:
        """A job that is scaled to a size that only the operator can refuse stays as it is. Returns why."""
        try:
            return self._monitor(key, parse_job(stored)), ""
        except InputError as error:
            sizes, roles = {each.observed.size for each in self._view.pods.of(key)}, stored["spec"]["roles"]
            if len(sizes) != 1 or not (size := sizes.pop()) or "worker" not in roles:
                raise
            workers = size - sum(role["replicas"] for name, role in roles.items() if name != "worker")
            spec = stored["spec"] | {"roles": roles | {"worker": roles["worker"] | {"replicas": workers}}}
            return self._monitor(key, parse_job(stored | {"spec": spec})), str(error)

    def _monitor(self, key: str, job: DistTrainJob) -> Monitor:
        known = self.monitors.get(key)
        # A job that has just finished starts over from its status, so that its metrics are its report.
        if known is None or job.status.phase.finished != known.meter.job.status.phase.finished:
            layout = lay_out(job)
            objects.check(layout)
            return self._start_monitor(key, Meter(job, layout))
        if job.spec.roles != known.meter.job.spec.roles:
            known.meter.layout = lay_out(job)
        known.meter.job = job
        return known

    def _start_monitor(self, key: str, meter: Meter) -> Monitor:
        if key in self.monitors:
            self.monitors[key].close()
        self.monitors[key] = Monitor(self._api, self._scraper, meter, lambda: self._view.revisit(key))
        return self.monitors[key]

    def _may_be_behind(self, key: str, meter: Meter) -> bool:
        """Whether a pod that the view lacks would be taken for lost, or for out of the way."""
        status = meter.job.status
        if status.phase.finished or status.phase is Phase.SUSPENDED:
            return False
        if not status.attempt.launched:
            return status.attempts > 1
        seen = {
            each.observed.replica
            for each in self._view.pods.of(key)
            if each.observed.attempt == status.pod_of(each.observed.replica)
        }
        return not meter.layout.by_name.keys() <= seen | status.attempt.exits.keys()

    async def _decide_and_act(self, monitor: Monitor, pods: Sequence[Pod], now: datetime) -> Review:
        job, layout, observed = monitor.meter.job, monitor.meter.layout, [each.observed for each in pods]
        key = key_of(job)
        review = lifecycle.decide(job, layout, observed, now)
        held = self._refusals.pop(key, None)
        try:
            # Our own status write queues the job again, and must not cut the back-off short.
            if held and held.until > now and review.status.phase is job.status.phase:
                raise Refused(held.obstacle.message, permanent=False)
            if review.status.phase in (Phase.PENDING, Phase.RUNNING):
                await self._executor.ensure_service(job)
            await self._executor.carry_out(monitor, pods, review.actions)
        except Refused as refusal:
            review = lifecycle.decide(job, layout, observed, now, refusal.obstacle)
            shortest, longest = REFUSAL_RETRY_SECONDS
            waited = (now - (review.status.attempt.start_time or now)).total_seconds()
            if held is None or held.until <= now:
                held = _Refusal(
                    refusal.obstacle, now + timedelta(seconds=min(max(waited / 5, shortest), longest))
                )
            self._refusals[key] = held
            review.elapsed(held.until, 0)
        review.status.shared_trainer = job.status.shared_trainer
        return review

    async def _write(self, stored: Json, old: Status, new: Status, notes: Sequence[str]) -> None:
        if new == old:
            return
        metadata = stored["metadata"]
        path = path_of(JOBS, metadata["namespace"], metadata["name"], "status")
        try:
            self._view.jobs.put(await self._api.replace(path, stored | {"status": new.to_json()}))
        except ApiError as error:
            if error.status == 404:
                self._view.jobs.delete(stored)
                return
            raise
        now = datetime.now(UTC)
        for reason, message in events.changes(old, new, notes):
            await events.send(self._api, stored, reason, message, now)


def _without_replicas(stored: Json) -> DistTrainJob:
    """Enough of a job that cannot run to report its phase and honour its TTL."""
    spec = {key: stored["spec"][key] for key in ("strategy", "runPolicy") if key in stored["spec"]}
    return DistTrainJob.model_validate(stored | {"spec": spec | {"roles": {}}})
