"""The operator's process.

Watches feed the view, which feeds the queue, which feeds the reconciler. A job carries no finalizer of ours,
so it can be deleted while the operator is down.
"""

import asyncio
import logging
import os
import resource
import secrets
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from disttrain.errors import InputError
from disttrain.kube import health, relay, rights, watch
from disttrain.kube.api import Api, ApiError, connect, explained
from disttrain.kube.lease import Lease
from disttrain.kube.office import Office
from disttrain.kube.queue import WorkQueue
from disttrain.kube.reconciler import Reconciler
from disttrain.kube.rounds import read_trainers
from disttrain.kube.site import Site
from disttrain.kube.view import ClusterView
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
        lease = Lease(api, api.namespace, _identity(), _address(metrics_port)) if leader_election else None
        office = Office(lease, view, reconciler)
        health.LEADER.set_function(lambda: office.is_held)

        def complaints() -> list[str]:
            found = [
                f"The watch on {each} has stopped." for each in view.silent_watches(SILENT_WATCH_SECONDS)
            ]
            return found + ["The queue has stopped."] * (queue.seconds_stuck() > STUCK_QUEUE_SECONDS)

        async with serve_metrics(
            metrics_address,
            metrics_port,
            reconciler.meters,
            health.REGISTRY,
            complaints=complaints,
            instead=partial(relay.from_the_leader, lease) if lease else None,
        ):
            await _open(api, view, office)
            async with asyncio.TaskGroup() as group:
                duties = [
                    *(queue.work(office.handle) for _ in range(WORKERS)),
                    *(watch.follow(api, view, kind, scope) for kind in view.stores for scope in view.scopes),
                    read_trainers(reconciler.monitors, view, scrape_seconds),
                    _resync(view),
                    office.follow_the_lease(),
                    *([lease.campaign()] if lease else []),
                ]
                tasks = [group.create_task(each) for each in duties]
                log.info("Watching %s, with metrics on port %d", api.configuration.host, metrics_port)
                await _told_to_stop()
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


def _address(port: int) -> str:
    ip = os.environ.get("POD_IP", "")
    return ip and (f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}")


async def _resync(view: ClusterView) -> None:
    while True:
        await asyncio.sleep(RESYNC_SECONDS)
        try:
            await view.resync(check_watches=True)
        except ApiError as error:
            log.warning("%s", error)


async def _told_to_stop() -> None:
    told = asyncio.Event()
    for each in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(each, told.set)
    await told.wait()
