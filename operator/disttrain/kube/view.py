"""What the operator knows of the cluster. A change to any of it queues the job that it concerns."""

import time
from collections.abc import Sequence
from dataclasses import replace

from disttrain.kube import labels, pods
from disttrain.kube.api import JOBS, Api, ApiError, path_of
from disttrain.kube.queue import WorkQueue
from disttrain.kube.store import Store
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json


class ClusterView:
    def __init__(self, api: Api, queue: WorkQueue, namespaces: Sequence[str] = ()) -> None:
        """With no `namespaces`, of the whole cluster."""
        self._api = api
        self.scopes: Sequence[str | None] = namespaces or [None]
        self.revisit = queue.add
        self.jobs = Store(_own_key, _without_bookkeeping, queue.add)
        self.pods = Store(_owner_key, pods.read, queue.add)
        self.services = Store(_owner_key, _name, queue.add)
        self.stores: dict[str, Store[Json] | Store[pods.Pod] | Store[str]] = {
            "pods": self.pods,
            "services": self.services,
            JOBS: self.jobs,
        }
        self.departed: dict[str, list[pods.Pod]] = {}
        """Deleted pods that their job has yet to see: a last version may hold an exit and totals."""
        self.listed: dict[tuple[str, str | None], int] = {}
        """The version of each resource's latest list in each scope, from which a watch can start."""
        self._behind_since: dict[str, float] = {}

    def silent_watches(self, seconds: float) -> list[str]:
        """The resources in which a list found news that long ago, with not one event since."""
        return [each for each, since in self._behind_since.items() if time.monotonic() - since > seconds]

    def take(self, resource: str, event_type: str | None, item: Json) -> None:
        self._behind_since.pop(resource, None)
        if event_type != "DELETED":
            self.stores[resource].put(item)
            return
        if resource == "pods" and (job := _owner_key(item)):
            before = (each for each in self.pods.of(job) if each.uid == item["metadata"]["uid"])
            pod = pods.read(item, next(before, None))
            self.departed.setdefault(job, []).append(
                replace(pod, observed=replace(pod.observed, leaving=True))
            )
        self.stores[resource].delete(item)

    async def resync(self, *, check_watches: bool) -> None:
        """A namespace that is closed to us, as a deleted one is, does not hold up the others."""
        closed = []
        for scope in self.scopes:
            try:
                for resource in self.stores:
                    if await self._list(resource, scope) and check_watches:
                        self._behind_since.setdefault(resource, time.monotonic())
            except ApiError as error:
                closed.append(scope)
                if error.status != 403 or len(closed) == len(self.scopes):
                    raise

    async def start_over(self, resource: str, scope: str | None) -> int:
        """For a watch with no version to resume from. Returns one."""
        await self._list(resource, scope)
        self._behind_since.pop(resource, None)
        return self.listed[resource, scope]

    async def _list(self, resource: str, scope: str | None) -> bool:
        """Whether anything had changed."""
        items, version = await self._api.items(path_of(resource, scope), **selector_of(resource))
        self.listed[resource, scope] = version
        store = self.stores[resource]
        covered = [key for key in store.jobs() if scope is None or key.startswith(f"{scope}/")]
        return store.replace(items, version, covered)

    async def refresh_pods(self, job: DistTrainJob) -> None:
        listed = await self._api.items(
            path_of("pods", job.namespace), labelSelector=f"{labels.JOB}={job.name}"
        )
        self.pods.replace(*listed, [key_of(job)])


def key_of(job: DistTrainJob) -> str:
    """It holds the namespace, because an object in any other can name the job's UID as its owner's."""
    return f"{job.namespace}/{job.metadata.uid}"


def _own_key(job: Json) -> str:
    return "{namespace}/{uid}".format_map(job["metadata"])


def _owner_key(item: Json) -> str | None:
    uid = labels.owner_uid(item)
    return uid and f"{item['metadata']['namespace']}/{uid}"


def selector_of(resource: str) -> dict[str, str]:
    return {} if resource == JOBS else {"labelSelector": labels.JOB}


def _name(service: Json, _before: str | None) -> str:
    return str(service["metadata"]["name"])


def _without_bookkeeping(job: Json, _before: Json | None) -> Json:
    return job | {
        "metadata": {key: value for key, value in job["metadata"].items() if key != "managedFields"}
    }
