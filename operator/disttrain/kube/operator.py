"""The operator's process.

kopf only watches. Its event handlers write nothing, so a job carries no finalizer of ours and can be deleted
while the operator is down. They feed the view, which feeds the queue, which feeds the reconciler.
"""

import asyncio
import itertools
import logging
import os
import resource
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import kopf

from disttrain.errors import InputError
from disttrain.kube import health, labels, rights
from disttrain.kube.api import JOBS, Api, ApiError, connect, explained
from disttrain.kube.lease import Lease
from disttrain.kube.office import Office
from disttrain.kube.queue import WorkQueue
from disttrain.kube.reconciler import Reconciler
from disttrain.kube.rounds import read_trainers
from disttrain.kube.site import Site
from disttrain.kube.view import ClusterView
from disttrain.spec import names
from disttrain.spec.model import Json
from disttrain.telemetry.endpoint import serve_metrics
from disttrain.telemetry.scraper import open_scraper

WORKERS = 16
RESYNC_SECONDS = 120
SILENT_WATCH_SECONDS = 120
STUCK_QUEUE_SECONDS = 300

log = logging.getLogger(__name__)


async def operate(
    *,
    context: str | None,
    metrics_address: str | None,
    metrics_port: int,
    scrape_seconds: float,
    site: Site,
    leader_election: bool,
    namespaces: Sequence[str] = (),
) -> None:
    """Runs until SIGTERM or SIGINT."""
    _allow_many_connections()
    async with connect(context) as api, open_scraper() as scraper:
        queue = WorkQueue()
        health.QUEUE_DEPTH.set_function(queue.depth)
        view = ClusterView(api, queue, namespaces)
        reconciler = Reconciler(api, view, scraper, site)
        lease = Lease(api, api.namespace, _identity()) if leader_election else None
        office = Office(lease, view, reconciler)
        health.LEADER.set_function(lambda: office.is_held)

        def complaints() -> list[str]:
            found = [
                f"The watch on {each} has stopped." for each in view.silent_watches(SILENT_WATCH_SECONDS)
            ]
            return found + ["The queue has stopped."] * (queue.seconds_stuck() > STUCK_QUEUE_SECONDS)

        async with serve_metrics(
            metrics_address, metrics_port, reconciler.meters, health.REGISTRY, complaints=complaints
        ):
            await _open(api, view, office)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(queue.work(office.handle)) for _ in range(WORKERS)]
                tasks.append(group.create_task(read_trainers(reconciler.monitors, view, scrape_seconds)))
                tasks.append(group.create_task(_resync(view)))
                tasks.append(group.create_task(office.follow_the_lease()))
                if lease:
                    tasks.append(group.create_task(lease.campaign()))
                log.info("Watching %s, with metrics on port %d", api.configuration.host, metrics_port)
                await _watch(api, view)
                for task in tasks:
                    task.cancel()


async def _open(api: Api, view: ClusterView, office: Office) -> None:
    lacking = ""
    try:
        lacking = await rights.missing(api, view.scopes)
        await office.open()
    except ApiError as error:
        if error.status == 403:
            raise InputError(
                lacking or f"{error}. Grant the operator that right, as the chart does."
            ) from None
        raise explained(error) from None
    if lacking:
        log.warning("%s", lacking)


def _allow_many_connections() -> None:
    """One stays open to each replica that trains."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _identity() -> str:
    """A pod's container that is started again takes its own Lease back at once."""
    return os.environ.get("POD_ID") or f"{socket.gethostname()}-{secrets.token_hex(4)}"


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
    # However long the API server is away, and so that little is missed once it is back.
    settings.networking.error_backoffs = itertools.repeat(2)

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
    identity: Any = _identity()
    named = [each for each in view.scopes if each]
    await kopf.operator(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=not named,
        namespaces=named,
        identity=identity,
    )
