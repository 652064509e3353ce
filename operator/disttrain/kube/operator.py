"""The operator's process.

kopf only watches. Its event handlers write nothing, so a job carries no finalizer of ours and can be deleted
while the operator is down. They feed the view, which feeds the queue, which feeds the reconciler.
"""

import asyncio
import logging
import os
import socket
from typing import Any, cast

import kopf

from disttrain.kube import health, labels
from disttrain.kube.api import JOBS, Api, ApiError, connect, explained
from disttrain.kube.queue import WorkQueue
from disttrain.kube.reconciler import Reconciler
from disttrain.kube.rounds import read_trainers
from disttrain.kube.view import ClusterView
from disttrain.spec import names
from disttrain.spec.model import Json
from disttrain.telemetry.endpoint import serve_metrics
from disttrain.telemetry.scraper import open_scraper

WORKERS = 16
RESYNC_SECONDS = 120

log = logging.getLogger(__name__)


async def operate(
    *,
    context: str | None,
    metrics_address: str | None,
    metrics_port: int,
    scrape_seconds: float,
    cluster_domain: str,
) -> None:
    """Runs until SIGTERM or SIGINT."""
    async with connect(context) as api, open_scraper() as scraper:
        queue = WorkQueue()
        health.QUEUE_DEPTH.set_function(queue.depth)
        view = ClusterView(api, queue)
        reconciler = Reconciler(api, view, scraper, cluster_domain)
        try:
            await view.resync()
        except ApiError as error:
            raise explained(error) from None

        async with (
            serve_metrics(metrics_address, metrics_port, reconciler.meters, health.REGISTRY),
            asyncio.TaskGroup() as group,
        ):
            tasks = [group.create_task(queue.work(reconciler.reconcile)) for _ in range(WORKERS)]
            tasks.append(group.create_task(read_trainers(reconciler.monitors, view, queue, scrape_seconds)))
            tasks.append(group.create_task(_resync(view)))
            log.info("Watching %s, with metrics on port %d", api.configuration.host, metrics_port)
            await _watch(api, view)
            for task in tasks:
                task.cancel()


async def _resync(view: ClusterView) -> None:
    while True:
        await asyncio.sleep(RESYNC_SECONDS)
        try:
            await view.resync()
        except ApiError as error:
            log.warning("%s", error)


async def _watch(api: Api, view: ClusterView) -> None:
    registry = kopf.OperatorRegistry()
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330

    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        await api.log_in()
        configuration = api.configuration
        scheme, _space, token = (await configuration.get_api_key_with_prefix("BearerToken") or "").partition(
            " "
        )
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            scheme=scheme or None,
            token=token or None,
            proxy_url=configuration.proxy,
        )

    async def take(event: kopf.RawEvent, resource: kopf.Resource, **_: Any) -> None:
        view.take(resource.plural, event["type"], cast(Json, event["object"]))

    kopf.on.login(registry=registry)(log_in)
    kopf.on.event(names.GROUP, names.VERSION, JOBS, registry=registry)(take)
    for plural in ("pods", "services"):
        settings.watching.label_selectors["", "v1", plural] = labels.JOB
        kopf.on.event("", "v1", plural, registry=registry)(take)

    # Without an identity, kopf looks up a user name that a container's uid may not have.
    identity: Any = os.environ.get("POD_ID") or socket.gethostname()
    await kopf.operator(
        registry=registry, settings=settings, standalone=True, clusterwide=True, identity=identity
    )
