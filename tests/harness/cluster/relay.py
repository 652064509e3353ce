"""Carries connections from a socket that listens outside the cluster's network to an address inside it."""

import socket
import threading
from contextlib import suppress


def start(listener: socket.socket, target: tuple[str, int]) -> None:
    def accept():
        while True:
            _in_background(_carry, listener.accept()[0], target)

    _in_background(accept)


def _carry(client: socket.socket, target: tuple[str, int]) -> None:
    with suppress(OSError), client, socket.create_connection(target) as server:
        requests = _in_background(_copy, client, server)
        _copy(server, client)
        requests.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _in_background(function, *arguments) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
