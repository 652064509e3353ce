"""Reads the trainers of every live job, each at its own pace: a slow job delays only its own readings."""

import asyncio
from collections.abc import Mapping

from disttrain.kube.monitor import Monitor
from disttrain.kube.view import ClusterView


async def read_trainers(monitors: Mapping[str, Monitor], view: ClusterView, seconds: float) -> None:
    """Runs until it is cancelled."""
    while True:
        await asyncio.sleep(seconds)
        for key, monitor in monitors.items():
            if not monitor.meter.job.status.phase.finished:
                monitor.begin_round(view.pods.of(key))
