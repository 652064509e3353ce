"""Keeps a job's place with its gang scheduler: one PodGroup, made anew for each set of pods."""

import time

from disttrain.kube import labels, schedulers
from disttrain.kube.api import Api, ApiError
from disttrain.kube.creation import Refused, create
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json

_TRUST_SECONDS = 60


class Groups:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._seen_time: dict[str, float] = {}

    async def form(self, job: DistTrainJob, group: Json | None) -> None:
        """Raises if the scheduler is not installed, since the pods would then bypass it or wait for ever."""
        scheduler = schedulers.of(job)
        if scheduler is None:
            return
        await self._require(job, scheduler)
        if group is None:
            return
        path = scheduler.groups_path(job.namespace)
        stored = (await create(self._api, job, group, path))["metadata"]
        if stored.get("labels", {}).get(labels.ATTEMPT) != str(job.status.attempts):
            await self._api.delete(f"{path}/{job.name}", stored["uid"])
            await create(self._api, job, group, path)

    async def disband(self, job: DistTrainJob) -> None:
        scheduler = schedulers.of(job)
        if scheduler is None or not scheduler.has_groups:
            return
        path = f"{scheduler.groups_path(job.namespace)}/{job.name}"
        try:
            stored = await self._api.get(path)
        except ApiError as error:
            if error.status not in (403, 404):  # Then it was never made.
                raise
        else:
            if labels.owner_uid(stored) == job.metadata.uid:
                await self._api.delete(path, stored["metadata"]["uid"])

    async def _require(self, job: DistTrainJob, scheduler: schedulers.Scheduler) -> None:
        if time.monotonic() - self._seen_time.get(scheduler.api, float("-inf")) < _TRUST_SECONDS:
            return
        try:
            await self._api.get(f"/apis/{scheduler.api}")
        except ApiError as error:
            if error.status != 404:
                raise
            message = (
                f"spec.scheduling.{job.spec.gang}: {scheduler.name} is not installed: the cluster does not "
                f"serve {scheduler.api}. Install {scheduler.install}, or apply the job without this field."
            )
            raise Refused(message, permanent=False) from None
        self._seen_time[scheduler.api] = time.monotonic()
