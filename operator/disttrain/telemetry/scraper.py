"""Reads supervisors over HTTP. One that is slow, huge or garbled costs only its own reading."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from disttrain.telemetry import records

TIMEOUT_SECONDS = 3
MAX_BYTES = 1 << 20
_CONCURRENCY = 512

log = logging.getLogger(__name__)


class Scraper:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    async def read(self, host: str, port: int, cursor: int) -> records.Snapshot | None:
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        url = f"http://{authority}/v1/records?cursor={cursor}"
        try:
            async with (
                self._slots,
                asyncio.timeout(TIMEOUT_SECONDS),
                self._session.get(url, allow_redirects=False) as response,
            ):
                body = b""
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        return None
        except (aiohttp.ClientError, OSError, TimeoutError) as error:
            log.debug("No records from %s: %r", authority, error)
            return None
        return records.parse(body)


@asynccontextmanager
async def open_scraper() -> AsyncIterator[Scraper]:
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector, auto_decompress=False) as session:
        yield Scraper(session)
