"""Reads supervisors over HTTP. One that is slow, huge or garbled costs only its own reading."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp

from disttrain.telemetry import records

TIMEOUT_SECONDS = 3
MAX_BYTES = 1 << 20
_CONCURRENCY = 512
_LISTEN_SECONDS = 240

log = logging.getLogger(__name__)


class Endpoint(NamedTuple):
    host: str
    port: int
    token: str = ""
    replica: str = ""
    """Who should be there. An address can pass to another replica, or another job, before we hear of it."""

    def url(self, path: str) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}/v1/{path}"


class Scraper:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    async def read(
        self, endpoint: Endpoint, cursor: int, order: tuple[str, int] | None = None
    ) -> records.Snapshot | None:
        """With an `order`, which is a verb and an attempt, the supervisor obeys it before it answers."""
        path = f"{order[0]}?attempt={order[1]}&cursor={cursor}" if order else f"records?cursor={cursor}"
        async with self._slots:
            body = await self._request("POST" if order else "GET", endpoint, path, TIMEOUT_SECONDS)
        return records.parse(body) if body else None

    async def await_ending(self, endpoint: Endpoint) -> bool:
        """True as soon as the command has ended, and False if the connection fails or grows old."""
        return await self._request("GET", endpoint, "ending", _LISTEN_SECONDS) is not None

    async def _request(self, method: str, endpoint: Endpoint, path: str, seconds: float) -> bytes | None:
        url = endpoint.url(path)
        headers = {"Authorization": f"Bearer {endpoint.token}", "DistTrain-Replica": endpoint.replica}
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(method, url, headers=headers, allow_redirects=False) as response,
            ):
                body = b""
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        return None
                return body if response.status == 200 else None
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            # Only its kind: an error may quote the request, with the token, or the answer.
            log.debug("No answer from %s: %s", url, type(error).__name__)
            return None


@asynccontextmanager
async def open_scraper() -> AsyncIterator[Scraper]:
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector, auto_decompress=False) as session:
        yield Scraper(session)
