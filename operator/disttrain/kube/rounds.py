"""Reads the trainers of every live job, each at its own pace: a slow job delays only its own readings."""

import asyncio
import logging
from collections.abc import Mapping

from disttrain.kube.monitor import Monitor
from disttrain.kube.queue import WorkQueue
from disttrain.kube.view import ClusterView
from disttrain.spec.report import Phase

log = logging.getLogger(__name__)


async def read_trainers(
    monitors: Mapping[str, Monitor], view: ClusterView, queue: WorkQueue, seconds: float
) -> None:
    """Runs until it is cancelled."""
    busy: set[str] = set()

    async def read(uid: str, monitor: Monitor) -> None:
        try:
            await monitor.read_running(view.pods.of(uid))
        except Exception:
            log.exception("Could not read the trainers of %s", monitor.meter.job.name)
        busy.remove(uid)
        if monitor.meter.job.status.phase is Phase.RUNNING:
            queue.add(uid)

    async with asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(seconds)
            for uid, monitor in monitors.items():
                if uid not in busy and not monitor.meter.job.status.phase.finished:
                    busy.add(uid)
                    group.create_task(read(uid, monitor))
