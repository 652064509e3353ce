"""Whether this operator is the one that acts.

It takes office with the Lease and a fresh list of everything. If it cannot renew the Lease it stops acting,
but goes on reading trainers and serving their metrics until it sees that another has taken over.
"""

import asyncio
import logging

from disttrain.kube.api import ApiError
from disttrain.kube.lease import Lease
from disttrain.kube.reconciler import Reconciler
from disttrain.kube.view import ClusterView
from disttrain.spec.names import MAX_REPLICAS

_LOOK_SECONDS = 0.5

log = logging.getLogger(__name__)


class Office:
    def __init__(self, lease: Lease | None, view: ClusterView, reconciler: Reconciler) -> None:
        """With no `lease`, there is no other operator."""
        self._lease, self._view, self._reconciler = lease, view, reconciler
        self._caught_up = False

    @property
    def is_held(self) -> bool:
        return self._caught_up and self._may_act

    @property
    def _may_act(self) -> bool:
        return self._lease is None or self._lease.is_ours

    async def open(self) -> None:
        """Raises if the cluster cannot be used."""
        if self._lease:
            await self._lease.bid()
        await self._catch_up()

    async def handle(self, key: str) -> float | None:
        if self.is_held:
            return await self._reconciler.reconcile(key)
        if not self._view.jobs.of(key):
            self._reconciler.forget(key)
        # A deleted pod's last word is kept in case the leader has died unnoticed, but not for ever.
        del self._view.departed.get(key, [])[:-MAX_REPLICAS]
        return None

    async def follow_the_lease(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if self._caught_up and not self._may_act:
                self._caught_up = False
                log.warning("No longer the leader")
            if self._lease and self._lease.is_anothers:
                for key in list(self._reconciler.monitors):
                    self._reconciler.forget(key)
            elif self._may_act and not self._caught_up:
                try:
                    await self._catch_up()
                except ApiError as error:
                    log.warning("%s", error)

    async def _catch_up(self) -> None:
        may_act = self._may_act
        await self._view.resync(check_watches=False)
        self._caught_up = may_act
        if may_act:
            log.info("Now the leader")
            for key in self._view.jobs.jobs():
                self._view.revisit(key)
