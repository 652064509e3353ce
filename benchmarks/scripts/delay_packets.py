"""Holds each packet that iptables sends to its queue for 1 to 1.5 ms. It stands in for `tc netem`.

The packets stay in the kernel, and only their numbers come here, so a busy link costs little CPU time.
Prints a line once it is ready.
"""

import collections
import contextlib
import os
import socket
import struct
import time

DELAY_SECONDS, TICK_SECONDS = 0.001, 0.0005
# From linux/netfilter/nfnetlink_queue.h.
_NETFILTER, _CONFIG, _VERDICT_BATCH, _ACCEPT = 12, 0x302, 0x303, 1
_BIND, _HEADERS_ONLY, _UNSEGMENTED = (
    struct.pack("!Bxxx", 1),
    struct.pack("!IBxxx", 0, 1),
    struct.pack("!I", 4),
)
_PACKET_NUMBER = slice(24, 28)
_SO_RCVBUFFORCE = 33


def _message(kind: int, attributes: dict[int, bytes]) -> bytes:
    body = b"".join(struct.pack("HH", 4 + len(value), name) + value for name, value in attributes.items())
    return struct.pack("IHHIIxxxx", 20 + len(body), kind, 1, 0, 0) + body


def main() -> None:
    # It shares a core with a worker, which must not keep it waiting.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    queue = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER)
    queue.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 16 << 20)
    queue.send(_message(_CONFIG, {1: _BIND, 2: _HEADERS_ONLY, 4: _UNSEGMENTED, 5: _UNSEGMENTED}))
    print(flush=True)
    held: collections.deque[tuple[float, bytes]] = collections.deque()
    while True:
        newest = None if held else queue.recv(256)
        with contextlib.suppress(BlockingIOError):
            while True:
                newest = queue.recv(256, socket.MSG_DONTWAIT)
        if newest:
            held.append((time.monotonic() + DELAY_SECONDS, newest[_PACKET_NUMBER]))
        time.sleep(TICK_SECONDS)
        while held and held[0][0] <= time.monotonic():
            # This releases all earlier packets too.
            queue.send(_message(_VERDICT_BATCH, {2: struct.pack("!I", _ACCEPT) + held.popleft()[1]}))


if __name__ == "__main__":
    main()
