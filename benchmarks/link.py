"""Two hosts on one machine: network namespaces with a core each, joined by a link whose speed can be set.

The namespaces have no names and no route out, and vanish with this process. Making them needs root.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

ADDRESSES = ("10.77.0.1", "10.77.0.2")
# By name, the rate in tc's units.
SPEEDS = {"unshaped": None, "1 Gbit/s": "1gbit", "100 Mbit/s": "100mbit"}


class Link:
    def __init__(self, holders: list[int]) -> None:
        self._holders = holders

    def on(self, host: int) -> list[str]:
        """What to put before a command to run it on a host's core."""
        core = sorted(os.sched_getaffinity(0))[host]
        return ["nsenter", f"--target={self._holders[host]}", "--net", "--uts", "taskset", "-c", str(core)]

    def shape(self, speed: str) -> None:
        rate = SPEEDS[speed]
        discipline = f"tbf rate {rate} burst 1mb latency 50ms" if rate else "pfifo"
        for host in (0, 1):
            self.configure(host, f"tc qdisc replace dev eth0 root {discipline}")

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
