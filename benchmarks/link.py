"""Two hosts on one machine: network namespaces with a core each, joined by a link whose speed can be set.

The namespaces have no names and no route out, and vanish with this process. Making them needs root.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path
from typing import NamedTuple

ADDRESSES = ("10.77.0.1", "10.77.0.2")


class Speed(NamedTuple):
    bits_a_second: float
    is_delayed: bool = False
    """By 1 ms in each direction."""


SPEEDS = {
    "unshaped": Speed(inf),
    "1 Gbit/s": Speed(1e9),
    "1 Gbit/s, delayed": Speed(1e9, is_delayed=True),
    "100 Mbit/s": Speed(1e8),
}


class Link:
    def __init__(self, holders: list[int]) -> None:
        self._holders = holders
        self._delays = ExitStack()

    def on(self, host: int) -> list[str]:
        """What to put before a command to run it on a host's core."""
        core = sorted(os.sched_getaffinity(0))[host]
        return ["nsenter", f"--target={self._holders[host]}", "--net", "--uts", "taskset", "-c", str(core)]

    def shape(self, speed: str) -> None:
        rate, is_delayed = SPEEDS[speed]
        discipline = f"tbf rate {rate:.0f}bit burst 1mb latency 50ms" if rate < inf else "pfifo"
        self.end_delay()
        for host in (0, 1):
            self.configure(host, f"tc qdisc replace dev eth0 root {discipline}")
            if is_delayed:
                self._delay(host)

    def end_delay(self) -> None:
        self._delays.close()

    def _delay(self, host: int) -> None:
        command = [
            *self.on(host),
            sys.executable,
            str(Path(__file__).parent / "scripts" / "delay_packets.py"),
        ]
        queue = self._delays.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        self._delays.callback(queue.kill)
        if not (queue.stdout and queue.stdout.readline()):
            raise SystemExit("A delayed link needs the kernel's NFQUEUE.")
        rule = "INPUT --in-interface eth0 --jump NFQUEUE"
        self.configure(host, f"iptables --append {rule}")
        self._delays.callback(self.configure, host, f"iptables --delete {rule}")

    def configure(self, host: int, *commands: str) -> None:
        for command in commands:
            subprocess.run([*self.on(host), *command.split()], check=True)


@contextmanager
def two_hosts() -> Iterator[Link]:
    if os.geteuid() != 0 or len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("This benchmark needs root, to make network namespaces, and two cores.")
    with ExitStack() as stack:
        holders = [stack.enter_context(namespace()) for _ in ADDRESSES]
        link = Link(holders)
        stack.callback(link.end_delay)
        link.configure(0, f"ip link add eth0 type veth peer name eth0 netns {holders[1]}")
        for host, address in enumerate(ADDRESSES):
            link.configure(
                host,
                # Horovod tells its peers whatever the host's name resolves to.
                f"hostname {address}",
                f"ip address add {address}/24 dev eth0",
                "ip link set eth0 up",
                "ip link set lo up",
            )
        yield link


@contextmanager
def namespace() -> Iterator[int]:
    command = ["unshare", "--net", "--uts", "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        assert holder.stdin and holder.stdout
        # Once `cat` answers, it is inside.
        holder.stdin.write(b"\n")
        holder.stdout.readline()
        yield holder.pid
