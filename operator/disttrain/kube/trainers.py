"""Provides the ConfigMap that holds the trainer package.

It is by far the largest of a job's objects. So new jobs that wait for the operator together, as in a sweep,
share one. All of them own it, and it goes with the last.
"""

import asyncio
from itertools import islice

from disttrain.kube import injection
from disttrain.kube.api import Api, ApiError, path_of
from disttrain.kube.creation import create
from disttrain.kube.view import ClusterView
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json

FEWEST_SHARERS, MOST_SHARERS = 8, 64


class Trainers:
    def __init__(self, api: Api, view: ClusterView) -> None:
        self._api, self._view = api, view
        self._shared: dict[str, asyncio.Task[str | None]] = {}

    def forget(self, uid: str) -> None:
        self._shared.pop(uid, None)

    async def provide(self, job: DistTrainJob) -> None:
        """Sets `job.status.shared_trainer` if the job does not get one of its own."""
        uid, status = job.metadata.uid or "", job.status
        if uid not in self._shared and not status.conditions:
            self._share_out(job)
        if uid in self._shared:
            status.shared_trainer = await self._shared[uid]
        if not status.shared_trainer:
            await create(self._api, job, injection.config_map(job))

    def _share_out(self, job: DistTrainJob) -> None:
        known = (each for uid in self._view.jobs.jobs() for each in self._view.jobs.of(uid))
        new = (
            each["metadata"]
            for each in known
            if "status" not in each and each["metadata"]["uid"] not in self._shared
        )
        neighbours = islice((each for each in new if each["namespace"] == job.namespace), MOST_SHARERS - 1)
        owners = {job.metadata.uid or "": job.name} | {each["uid"]: each["name"] for each in neighbours}
        if len(owners) >= FEWEST_SHARERS:
            made = asyncio.create_task(self._create(job.namespace, injection.shared_config_map(owners)))
            self._shared |= dict.fromkeys(owners, made)

    async def _create(self, namespace: str, body: Json) -> str | None:
        try:
            return str((await self._api.create(path_of("configmaps", namespace), body))["metadata"]["name"])
        except ApiError:  # Each job then tries for its own, and shows the refusal.
            return None
