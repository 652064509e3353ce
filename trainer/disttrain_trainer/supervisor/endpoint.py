"""`GET /v1/records`. Connections are few and short, so no client can make the supervisor grow."""

from __future__ import annotations

import json
import socket
import threading
import time
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from disttrain_trainer.supervisor.progress import Progress

_THREADS = 4
_TIMEOUT_SECONDS = 5.0
_REQUEST_LIMIT = 16 * 1024


def serve(listen: str, progress: Progress) -> None:
    """Answer on `listen` (HOST:PORT, or :PORT for every address) until the process ends."""
    host, _, port = listen.rpartition(":")
    listener = _listen(host.strip("[]"), int(port))
    for _thread in range(_THREADS):
        threading.Thread(target=_accept, args=(listener, progress), daemon=True).start()


def _listen(host: str, port: int) -> socket.socket:
    if not host:
        with suppress(OSError):
            return _bind(socket.AF_INET6, "::", port)
    return _bind(socket.AF_INET6 if ":" in host else socket.AF_INET, host, port)


def _bind(family: int, host: str, port: int) -> socket.socket:
    listener = socket.socket(family)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind((host, port))
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def _accept(listener: socket.socket, progress: Progress) -> None:
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            time.sleep(0.1)  # Out of descriptors, most likely; do not spin.
            continue
        with connection, suppress(OSError):
            status, document = _answer(_request_line(connection), progress)
            body = json.dumps(document, separators=(",", ":")).encode()
            head = (
                f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
            )
            connection.settimeout(_TIMEOUT_SECONDS)
            connection.sendall(head.encode() + body)


def _request_line(connection: socket.socket) -> str:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    head = b""
    while b"\r\n\r\n" not in head and len(head) < _REQUEST_LIMIT:
        connection.settimeout(max(deadline - time.monotonic(), 0))
        chunk = connection.recv(_REQUEST_LIMIT)
        if not chunk:
            break
        head += chunk
    return head.partition(b"\r\n")[0].decode("latin-1")


def _answer(request_line: str, progress: Progress) -> tuple[str, object]:
    try:
        method, target, _ = request_line.split(" ")
        url = urlsplit(target)
        cursor = int(parse_qs(url.query).get("cursor", ["0"])[0])
    except ValueError:
        return "400 Bad Request", {"error": "ask for /v1/records?cursor=N, where N is a whole number"}
    if (method, url.path) != ("GET", "/v1/records"):
        return "404 Not Found", {"error": "only GET /v1/records is served"}
    return "200 OK", progress.since(cursor)
