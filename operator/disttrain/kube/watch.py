"""Keeps the view current: a list, then every change since that list, for as long as the operator runs.

A watch that breaks resumes from the last version that it saw. If the server has forgotten that version,
everything is listed again, so no deletion is missed.
"""

import asyncio
import logging
from contextlib import aclosing, suppress

from disttrain.errors import InputError
from disttrain.kube.api import Api, ApiError, path_of
from disttrain.kube.view import ClusterView, selector_of

RETRY_SECONDS = 2
FORBIDDEN_RETRY_SECONDS = 15
_GONE = 410

log = logging.getLogger(__name__)


async def follow(api: Api, view: ClusterView, resource: str, namespace: str | None) -> None:
    """Runs until it is cancelled."""
    version = view.listed.get((resource, namespace))
    while True:
        try:
            if version is None:
                version = await view.start_over(resource, namespace)
            changes = api.watch(path_of(resource, namespace), version, **selector_of(resource))
            async with aclosing(changes):
                async for kind, item in changes:
                    version = int(item["metadata"]["resourceVersion"])
                    if kind != "BOOKMARK":
                        view.take(resource, kind, item)
        except ApiError as error:
            if error.status == _GONE:
                version = None
            else:
                log.warning("The watch on %s broke: %s", resource, error)
            if error.status == 401:
                with suppress(InputError):
                    await api.log_in()
            await asyncio.sleep(FORBIDDEN_RETRY_SECONDS if error.status == 403 else RETRY_SECONDS)
