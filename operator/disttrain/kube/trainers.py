"""Provides the ConfigMap that holds the trainer package.

It is by far the largest of a job's objects. So new jobs that wait for the operator together, as in a sweep,
share one. All of them own it, and it goes with the last.
"""

import asyncio
from itertools import islice

from disttrain.kube import injection
from disttrain.kube.api import Api, ApiError, path_of
from disttrain.kube.creation import create
from disttrain.kube.view import ClusterView, key_of
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json

FEWEST_SHARERS, MOST_SHARERS = 8, 64


class Trainers:
    def __init__(self, api: Api, view: ClusterView) -> None:
        self._api, self._view = api, view
        self._shared: dict[str, asyncio.Task[str | None]] = {}

    def forget(self, key: str) -> None:
        self._shared.pop(key, None)

    async def provide(self, job: DistTrainJob) -> None:
        """Sets `job.status.shared_trainer` if the job does not get one of its own."""
        key, status = key_of(job), job.status
        if key not in self._shared and not status.conditions:
            self._share_out(job)
        if key in self._shared:
            status.shared_trainer = await self._shared[key]
        if status.shared_trainer and status.attempts > 1 and not await self._exists(job):
            status.shared_trainer = None
            self.forget(key)
        if not status.shared_trainer:
            await create(self._api, job, injection.config_map(job))

    async def _exists(self, job: DistTrainJob) -> bool:
        try:
            await self._api.get(path_of("configmaps", job.namespace, injection.config_map_name(job)))
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    def _share_out(self, job: DistTrainJob) -> None:
        """Among the namespace's oldest new jobs, of which this is usually one."""
        jobs = self._view.jobs
        new = (
            (key, each["metadata"])
            for key in jobs.jobs()
            for each in jobs.of(key)
            if "status" not in each
            and key not in self._shared
            and each["metadata"]["namespace"] == job.namespace
        )
        sharers = dict(islice(new, MOST_SHARERS))
        if len(sharers) >= FEWEST_SHARERS:
            body = injection.shared_config_map({each["uid"]: each["name"] for each in sharers.values()})
            self._shared |= dict.fromkeys(sharers, asyncio.create_task(self._create(job.namespace, body)))

    async def _create(self, namespace: str, body: Json) -> str | None:
        try:
            return str((await self._api.create(path_of("configmaps", namespace), body))["metadata"]["name"])
        except ApiError:  # Each job then tries for its own, and shows the refusal.
            return None
