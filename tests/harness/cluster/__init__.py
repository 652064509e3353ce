"""A real two-node cluster on this machine, for root.

It lives in private pid, mount and network namespaces, from which no route leads out, and in a cgroup subtree
of its own. Only the API server and Prometheus can be reached, each through a port on loopback.

    caller -> keeper (cgroups, state folder) -> inside (network, control plane, DNS) -> node (kubelet) x 2

The caller holds the other end of their standard input. However the caller ends, that pipe closes, and the
keeper takes everything down.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.harness import tools
from tests.harness.admin import Admin
from tests.harness.checkout import CHART, ROOT
from tests.harness.cluster import mounts
from tests.harness.control_plane import write_kubeconfig
from tests.harness.prometheus import Prometheus

OPERATOR_NAMESPACE = "disttrain-system"


@dataclass(frozen=True)
class Cluster(Admin):
    prometheus: Prometheus

    def install_operator(self) -> None:
        """Install the chart, with this checkout's operator mounted into a near-empty image."""
        self.helm(
            *("install", "disttrain", CHART, "--namespace", OPERATOR_NAMESPACE, "--create-namespace"),
            *("--values=-", "--wait", "--timeout=5m"),
            input=mounts.chart_values(),
            timeout=330,
        )


@contextmanager
def running() -> Iterator[Cluster]:
    if os.geteuid():
        raise PermissionError("the two-node cluster needs root")
    tools.folder()
    # Not pytest's folder: the paths of containerd's sockets have to be short.
    state = Path(tempfile.mkdtemp(prefix="disttrain-"))
    with socket.create_server(("127.0.0.1", 0)) as api, socket.create_server(("127.0.0.1", 0)) as prometheus:
        doors = [api.fileno(), prometheus.fileno()]
        cluster = Cluster(
            write_kubeconfig(state / "kubeconfig", f"https://{_address(api)}", state / "control-plane"),
            Prometheus(f"http://{_address(prometheus)}"),
        )
        keeper = subprocess.Popen(
            [sys.executable, "-m", f"{__name__}.keeper", state, *map(str, doors)],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=doors,
            start_new_session=True,
        )
    with keeper:
        if keeper.stdout.readline() != b"ready\n":
            raise RuntimeError("the cluster did not start: its standard error says why")
        yield cluster


def _address(listener: socket.socket) -> str:
    return "{}:{}".format(*listener.getsockname())
