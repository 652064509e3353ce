"""Carries out the lifecycle's actions on the cluster. Each can be repeated without harm."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence

from disttrain.kube import objects
from disttrain.kube.api import JOBS, Api, path_of
from disttrain.kube.creation import create
from disttrain.kube.groups import Groups
from disttrain.kube.monitor import Monitor
from disttrain.kube.pods import Pod
from disttrain.kube.site import Site
from disttrain.kube.trainers import Trainers
from disttrain.kube.view import ClusterView, key_of
from disttrain.lifecycle.review import Action, DeleteJob, Disband, Halt, Order, Remove, Start
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json

_BATCH = 32


class Executor:
    def __init__(self, api: Api, view: ClusterView, site: Site) -> None:
        self._api, self._view, self._site = api, view, site
        self._groups = Groups(api)
        self.trainers = Trainers(api, view)

    async def ensure_service(self, job: DistTrainJob) -> None:
        if not self._view.services.of(key_of(job)):
            self._view.services.put(await create(self._api, job, objects.service(job)))

    async def carry_out(self, monitor: Monitor, pods: Sequence[Pod], actions: Sequence[Action]) -> None:
        job, layout = monitor.meter.job, monitor.meter.layout
        by_identity = {each.observed.identity: each for each in pods}
        for order in (each for each in actions if isinstance(each, Order)):
            monitor.give(order, by_identity[order.target.identity])

        starts = [layout.by_name[each.replica] for each in actions if isinstance(each, Start)]
        if starts:
            await self._groups.form(job, objects.pod_group(job, layout, self._site))
            await self.ensure_service(job)
            if objects.needs_trainer(job, layout):
                await self.trainers.provide(job)
        for at in range(0, len(starts), _BATCH):
            batch = starts[at : at + _BATCH]
            await _all(self._start(job, objects.pod(job, layout, each, self._site)) for each in batch)

        stops = [each for each in actions if isinstance(each, Halt | Remove)]
        for at in range(0, len(stops), _BATCH):
            await _all(
                self._stop(job, each, by_identity[each.target.identity]) for each in stops[at : at + _BATCH]
            )
        if Disband() in actions:
            await self._groups.disband(job)
        if DeleteJob() in actions:
            await self._api.delete(path_of(JOBS, job.namespace, job.name), job.metadata.uid or "")

    async def _start(self, job: DistTrainJob, pod: Json) -> None:
        self._view.pods.put(await create(self._api, job, pod))

    async def _stop(self, job: DistTrainJob, action: Halt | Remove, pod: Pod) -> None:
        path = path_of("pods", job.namespace, pod.name)
        if isinstance(action, Remove):
            await self._api.delete(path, pod.uid, force=action.force)
        else:  # Past its deadline, a pod's containers are stopped while it and its logs stay.
            await self._api.patch(path, {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": 1}})


async def _all(calls: Iterable[Awaitable[None]]) -> None:
    """Lets every call finish before it raises, so that none outlives the pass."""
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
