"""Creates one of a job's objects. Doing so twice is harmless, and another's object is never taken for it."""

from disttrain.kube import labels
from disttrain.kube.api import Api, ApiError, path_of
from disttrain.lifecycle.review import Obstacle
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json


class Refused(Exception):
    """The cluster will not have one of the job's objects, and the user needs to know why."""

    def __init__(self, message: str, *, permanent: bool) -> None:
        super().__init__(message)
        self.obstacle = Obstacle(message[:2000], permanent)


async def create(api: Api, job: DistTrainJob, body: Json, path: str | None = None) -> Json:
    """`path` is needed for a kind outside the core API."""
    kind, name = body["kind"], body["metadata"]["name"]
    path = path or path_of(f"{kind.lower()}s", job.namespace)
    try:
        return await api.create(path, body)
    except ApiError as error:
        if error.status in (400, 403, 422, 500):
            # A quota frees up, a webhook that is down (500) comes back, and its denial (400) may change.
            permanent = error.status in (400, 422) and "admission webhook" not in str(error)
            cure = ". Grant the operator that right." if "cannot create resource" in str(error) else ""
            raise Refused(f"The cluster refused a {kind}: {error}{cure}", permanent=permanent) from error
        if error.status != 409:
            raise
    existing = await api.get(f"{path}/{name}")
    if labels.owner_uid(existing) != job.metadata.uid:
        message = f"The {kind} {name} exists and is not this job's; wait for it to go, or rename the job."
        raise Refused(message, permanent=False)
    return existing
