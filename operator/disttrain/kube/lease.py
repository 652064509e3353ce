"""Leader election on a Lease.

Clocks are never compared: a candidate takes over once it has itself seen the Lease unchanged for its whole
duration. The leader stands down well before that if it cannot renew, and keeps trying.
"""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime

from disttrain.kube.api import Api, ApiError
from disttrain.spec.model import Json
from disttrain.spec.names import GROUP

NAME = "disttrain-operator"
_ADDRESS = f"{GROUP}/metrics-address"
DURATION_SECONDS = 15
_RENEW_DEADLINE_SECONDS = 10
_RETRY_SECONDS = 2
_REQUEST_SECONDS = 5

log = logging.getLogger(__name__)


class Lease:
    def __init__(self, api: Api, namespace: str, identity: str, address: str = "") -> None:
        self.address = address
        """Where other pods can read this operator's metrics."""
        self._api, self._identity = api, identity
        self._folder = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._seen: Json = {}
        self._seen_time = self._renew_time = float("-inf")

    @property
    def is_ours(self) -> bool:
        return time.monotonic() - self._renew_time < _RENEW_DEADLINE_SECONDS

    @property
    def is_anothers(self) -> bool:
        return self._holder not in ("", self._identity)

    @property
    def leaders_address(self) -> str:
        """Empty unless another leads."""
        return self._seen["metadata"].get("annotations", {}).get(_ADDRESS, "") if self.is_anothers else ""

    @property
    def _holder(self) -> str:
        return str(self._seen.get("spec", {}).get("holderIdentity") or "")

    async def campaign(self) -> None:
        """Runs until it is cancelled, and then lets a successor in at once."""
        try:
            while True:
                await asyncio.sleep(_RETRY_SECONDS)
                try:
                    async with asyncio.timeout(_REQUEST_SECONDS):
                        await self.bid()
                except (ApiError, TimeoutError) as error:
                    log.warning("Could not reach the Lease: %s", str(error) or "it timed out")
        finally:
            if self.is_ours:
                self._renew_time = float("-inf")
                with suppress(ApiError, TimeoutError):
                    async with asyncio.timeout(_REQUEST_SECONDS):
                        await self._look()
                        if not self.is_anothers:
                            await self._write({"holderIdentity": ""})

    async def bid(self) -> None:
        """Takes or renews the Lease, if it may."""
        started = time.monotonic()
        await self._look()
        spec = self._seen.get("spec", {})
        if self.is_anothers:
            self._renew_time = float("-inf")
            if time.monotonic() - self._seen_time < spec.get("leaseDurationSeconds", DURATION_SECONDS):
                return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        change: Json = {"renewTime": now, "leaseDurationSeconds": DURATION_SECONDS}
        if self._holder != self._identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            change |= {"holderIdentity": self._identity, "acquireTime": now, "leaseTransitions": transitions}
        try:
            await self._write(change)
        except ApiError as error:
            if error.status != 409:
                raise
        else:
            self._renew_time = started

    async def _look(self) -> None:
        try:
            found = await self._api.get(f"{self._folder}/{NAME}")
        except ApiError as error:
            if error.status != 404:
                raise
            found = {}
        if found.get("spec") != self._seen.get("spec"):
            self._seen_time = time.monotonic()
        self._seen = found

    async def _write(self, change: Json) -> None:
        metadata = self._seen.get("metadata", {"name": NAME})
        metadata = metadata | {"annotations": metadata.get("annotations", {}) | {_ADDRESS: self.address}}
        body = self._seen | {"metadata": metadata, "spec": self._seen.get("spec", {}) | change}
        if self._seen:
            self._seen = await self._api.replace(f"{self._folder}/{NAME}", body)
        else:
            self._seen = await self._api.create(self._folder, body)
