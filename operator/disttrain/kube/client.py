"""What a user does with jobs on a cluster."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence

from disttrain.errors import InputError
from disttrain.kube import labels, pods
from disttrain.kube.api import JOBS, Api, ApiError, path_of
from disttrain.lifecycle.review import State
from disttrain.spec.job import ROLE_NAMES, DistTrainJob
from disttrain.spec.model import Json
from disttrain.spec.status import Status

_POLL_SECONDS = 1
_POLL_RETRIES = 30
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")


def status_of(job: Json) -> Status:
    return Status.model_validate(job.get("status", {}))


class Client:
    def __init__(self, api: Api, namespace: str | None) -> None:
        self._api = api
        self._chosen = namespace and _checked("--namespace", namespace)
        self.namespace = self._chosen or api.namespace

    async def submit(self, jobs: Sequence[DistTrainJob]) -> list[Json]:
        """Creates all of the jobs or, if the cluster would refuse one, none."""
        await self.check(jobs)
        return [await self._api.create(self._path_for(job), job.to_manifest()) for job in jobs]

    async def check(self, jobs: Sequence[DistTrainJob]) -> None:
        """Raises if the cluster would refuse one of the jobs."""
        for job in jobs:
            try:
                await self._api.create(self._path_for(job), job.to_manifest(), dryRun="All")
            except ApiError as error:
                if error.status == 409:
                    raise InputError(
                        f"The job {job.name} exists; rename yours, or `disttrain delete {job.name}`."
                    ) from None
                raise

    async def jobs(self, *, everywhere: bool = False) -> list[Json]:
        items, _ = await self._api.items(path_of(JOBS, None if everywhere else self.namespace))
        return items

    async def job(self, name: str, namespace: str | None = None) -> Json:
        namespace = namespace or self.namespace
        try:
            return await self._api.get(path_of(JOBS, namespace, _checked("NAME", name)))
        except ApiError as error:
            if error.status == 404 and name in str(error):
                raise InputError(
                    f"There is no job {name} in namespace {namespace}; see `disttrain list`."
                ) from None
            raise

    async def follow(self, job: Json) -> AsyncIterator[Status]:
        """The job's status every second until it ends. Sits out a short outage of the API server."""
        metadata, failures = job["metadata"], 0
        while True:
            status = status_of(job)
            yield status
            if status.phase.finished:
                return
            await asyncio.sleep(_POLL_SECONDS)
            try:
                job, failures = await self.job(metadata["name"], metadata["namespace"]), 0
            except ApiError:
                if (failures := failures + 1) > _POLL_RETRIES:
                    raise

    async def delete(self, name: str) -> None:
        await self.discard(await self.job(name))

    async def discard(self, job: Json) -> None:
        await self._api.delete(_path_of(job), job["metadata"]["uid"])

    async def stop(self, job: Json) -> None:
        """Ends the job as its deadline would, and so with a report."""
        await self._api.patch(_path_of(job), {"spec": {"runPolicy": {"activeDeadlineSeconds": 0}}})

    async def await_no_pods(self, job: Json, seconds: int, *, unless: asyncio.Event) -> None:
        """Waits at most `seconds`."""
        path, name = path_of("pods", job["metadata"]["namespace"]), job["metadata"]["name"]
        for _ in range(seconds // _POLL_SECONDS):
            left = await self._api.get(path, labelSelector=f"{labels.JOB}={name}", limit=1)
            if not left["items"] or unless.is_set():
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def logs(
        self, name: str, replica: str | None, *, follow: bool, tail: int | None
    ) -> AsyncIterator[bytes]:
        """The output of one replica, by default the first. With `follow`, waits for it to start."""
        async for status in self.follow(job := await self.job(name)):
            pod = await self._pod(job, replica)
            if pod and pod.observed.state is not State.STARTING:
                query: dict[str, str | int] = {"container": pod.container, "follow": str(follow).lower()}
                query |= {} if tail is None else {"tailLines": tail}
                async for chunk in self._api.stream(
                    path_of("pods", self.namespace, pod.name, "log"), **query
                ):
                    yield chunk
                return
            if not follow or status.phase.finished:
                cause = f"has not started. {pod.observed.message}" if pod else "has no pod."
                raise InputError(
                    f"{replica or name} {cause} The job is {status.phase}; see `disttrain watch {name}`."
                )

    async def _pod(self, job: Json, replica: str | None) -> pods.Pod | None:
        roles = job["spec"]["roles"]
        counts = {role: roles[role]["replicas"] for role in ROLE_NAMES if roles.get(role, {}).get("replicas")}
        role, _, index = (replica or f"{next(iter(counts))}-0").lower().partition("-")
        if not (index or "0").isdecimal() or int(index or 0) >= counts.get(role, 0):
            known = ", ".join(
                f"{each}-0" + (f" to {each}-{n - 1}" if n > 1 else "") for each, n in counts.items()
            )
            raise InputError(f"--replica: the job has no {replica}; it has {known}")
        selector = (
            f"{labels.JOB}={job['metadata']['name']},{labels.ROLE}={role},{labels.INDEX}={int(index or 0)}"
        )
        items, _ = await self._api.items(path_of("pods", self.namespace), labelSelector=selector)
        owned = [pods.read(each) for each in items if labels.owner_uid(each) == job["metadata"]["uid"]]
        return max(owned, key=lambda pod: pod.observed.attempt, default=None)

    def _path_for(self, job: DistTrainJob) -> str:
        written = job.metadata.namespace
        if written and self._chosen and written != self._chosen:
            raise InputError(
                f"metadata.namespace is {written}, but --namespace is {self._chosen}; drop one of them"
            )
        return path_of(JOBS, _checked("metadata.namespace", written or self.namespace))


def _path_of(job: Json) -> str:
    return path_of(JOBS, job["metadata"]["namespace"], job["metadata"]["name"])


def _checked(field: str, name: str) -> str:
    """Names become part of a URL."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{field}: {name!r} is not a Kubernetes name; use lower-case letters, digits and '-'"
        )
    return name
