"""The API server, through the official client's credentials and transport.

Bodies travel as plain JSON. The client's typed models would refuse, or drop, pod fields newer than they are.
"""

import json
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import yaml
from kubernetes.aio import client, config

from disttrain.errors import InputError
from disttrain.kube import health
from disttrain.kube.throttle import Throttle
from disttrain.spec import names
from disttrain.spec.model import Json

JOBS = names.PLURAL
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_STREAM_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=5)
_WATCH_SECONDS = 300
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=5)
_PAGE = 500
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 if there was no answer."""


def path_of(resource: str, namespace: str | None = None, *rest: str) -> str:
    root = f"/apis/{names.API_VERSION}" if resource == JOBS else "/api/v1"
    return "/".join([root, *(["namespaces", namespace] if namespace else []), resource, *rest])


class Api:
    def __init__(self, context: str | None = None) -> None:
        self.configuration = client.Configuration()
        self.namespace = "default"
        """The one that kubectl would use."""
        self._context = context
        self._throttle = Throttle()
        self._client: client.ApiClient = None

    async def log_in(self) -> None:
        """Reads the kubeconfig, or else the pod's service account. Call it again when a token has expired."""
        files = os.environ.get("KUBECONFIG") or str(Path("~/.kube/config").expanduser())
        try:
            if any(Path(each).is_file() for each in files.split(os.pathsep)):
                loader = await config.load_kube_config(files, self._context, self.configuration)
                self.namespace = loader.current_context["context"].get("namespace") or "default"
            elif "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(self.configuration)
                self.namespace = _OWN_NAMESPACE.read_text().strip()
            else:
                raise InputError(
                    f"No cluster is configured: {files} does not exist. "
                    "Set KUBECONFIG, or train on this machine with `disttrain run`."
                )
            # aiohttp would look the proxy up anew, in a thread, for every request.
            self.configuration.proxy = self.configuration.proxy or _proxy_for(self.configuration.host)
            self.configuration.client_session_kwargs = {"trust_env": False}
            # Each watch keeps a connection.
            self.configuration.connection_pool_maxsize = 0
            self._client = self._client or client.ApiClient(self.configuration)
        except (
            config.ConfigException,
            yaml.YAMLError,
            OSError,
            ValueError,
            TypeError,
            AttributeError,
        ) as error:
            raise InputError(
                f"Cannot use the kubeconfig {files}: {error}. Check it, and --context."
            ) from None

    async def close(self) -> None:
        await self._client.close()

    async def get(self, path: str, **query: str | int) -> Json:
        return await self._json("GET", path, None, query)

    async def create(self, path: str, body: Json, **query: str) -> Json:
        return await self._json("POST", path, body, dict(query))

    async def replace(self, path: str, body: Json) -> Json:
        return await self._json("PUT", path, body, {})

    async def patch(self, path: str, body: Json) -> Json:
        return await self._json("PATCH", path, body, {})

    async def delete(self, path: str, uid: str, *, force: bool = False) -> None:
        """Deletes that very object. That it is gone, or that another has taken its name, is no error."""
        options: Json = {"preconditions": {"uid": uid}}
        try:
            await self._json("DELETE", path, options | ({"gracePeriodSeconds": 0} if force else {}), {})
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def items(self, path: str, **query: str) -> tuple[list[Json], int]:
        """A whole list, and the resource version at which it holds."""
        page = await self.get(path, limit=_PAGE, **query)
        items = page["items"]
        while token := page["metadata"].get("continue"):
            page = await self.get(path, limit=_PAGE, **query, **{"continue": token})
            items += page["items"]
        return items, int(page["metadata"]["resourceVersion"])

    async def stream(self, path: str, **query: str | int) -> AsyncGenerator[bytes]:
        async with self._request("GET", path, None, query, _STREAM_TIMEOUT) as response:
            async for chunk in response.content.iter_any():
                yield chunk

    async def watch(self, path: str, version: int, **selector: str) -> AsyncGenerator[tuple[str, Json]]:
        """The type and the object of each change after `version`. It ends after some minutes."""
        query: dict[str, str | int] = {"watch": "true", "allowWatchBookmarks": "true", **selector}
        query |= {"resourceVersion": version, "timeoutSeconds": _WATCH_SECONDS}
        async with self._request("GET", path, None, query, _WATCH_TIMEOUT) as response:
            async for line in response.content:
                if not line.endswith(b"\n"):
                    raise ApiError(0, "It was cut short.")
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 0), event["object"].get("message", ""))
                yield event["type"], event["object"]

    async def _json(self, method: str, path: str, body: Json | None, query: dict[str, str | int]) -> Json:
        async with self._request(method, path, body, query, _TIMEOUT) as response:
            answer: Json = await response.json()
            return answer

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: dict[str, str | int],
        limit: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, _, _ = await self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Content-Type": media},
            auth_settings=["BearerToken"],
        )
        status = 0
        # The Lease must be renewed however busy the server is, and has a priority of its own there.
        if "/leases" not in path:
            await self._throttle.wait()
        try:
            answer = await self._client.call_api(method, url, headers, body, _request_timeout=limit)
            async with answer.response as response:
                status = response.status
                self._throttle.note(status, response.headers.get("Retry-After", ""))
                if status >= 400:
                    raise ApiError(status, _message(await response.text(errors="replace")))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "it timed out"
            raise ApiError(0, f"Cannot reach the cluster at {self.configuration.host}: {cause}") from error
        finally:
            health.API_REQUESTS.labels(method, status).inc()


def _proxy_for(server: str) -> str | None:
    url = urlsplit(server)
    return None if proxy_bypass(url.hostname or "") else getproxies().get(url.scheme)


def _message(body: str) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(body)["message"])
    return body.strip()[:500]


@asynccontextmanager
async def connect(context: str | None = None) -> AsyncIterator[Api]:
    api = Api(context)
    await api.log_in()
    try:
        yield api
    finally:
        await api.close()


def explained(error: ApiError) -> InputError:
    """The error with its cure, for a person at a terminal."""
    if error.status == 0:
        return InputError(f"{error}. Check that it is up, and KUBECONFIG and --context.")
    if error.status == 404 and ("page not found" in str(error) or "requested resource" in str(error)):
        return InputError(
            "DistTrain is not installed on this cluster: it has no DistTrainJob CRD. Install the Helm chart."
        )
    if error.status in (401, 403):
        return InputError(f"The cluster refused: {error}. Log in again, or ask its administrator for access.")
    return InputError(f"The cluster refused: {error}")
