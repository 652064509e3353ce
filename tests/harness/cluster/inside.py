"""Runs in the cluster's namespaces: starts everything, prints "ready", and ends with its standard input."""

import socket
import sys
from pathlib import Path

from tests.harness import control_plane, prometheus, tools
from tests.harness.admin import Admin
from tests.harness.checkout import ROOT
from tests.harness.cluster import network, relay
from tests.harness.daemons import Daemons

_API_PORT = 6443
_PROMETHEUS_PORT = 9090

# `ttl 30` and `cache 30` are kubeadm's defaults, under which "no such name" is remembered for 30 s.
_COREFILE = """\
cluster.local in-addr.arpa {{
    bind {address}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} test
        ttl 30
    }}
    cache 30
}}
. {{
    bind {address}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


def serve(state: Path, api_door: socket.socket, prometheus_door: socket.socket) -> None:
    tools.run("mount", "--types=tmpfs", "tmpfs", "/run")
    network.connect()
    with (
        control_plane.running(state / "control-plane", network.BRIDGE, _API_PORT) as admin,
        Daemons(state / "logs") as daemons,
    ):
        _start_dns(daemons, admin)
        for node in network.NODES:
            _start_node(daemons, state, node)
        targets = prometheus.annotated_services(admin.kubeconfig)
        with prometheus.running(state / "prometheus", targets, _PROMETHEUS_PORT):
            daemons.wait_until(lambda: _schedulable_nodes(admin) == len(network.NODES), "the nodes")
            relay.start(api_door, (network.BRIDGE, _API_PORT))
            relay.start(prometheus_door, ("127.0.0.1", _PROMETHEUS_PORT))
            print("ready", flush=True)
            sys.stdin.read()


def _start_dns(daemons: Daemons, admin: Admin) -> None:
    (daemons.folder / "Corefile").write_text(
        _COREFILE.format(address=network.BRIDGE, kubeconfig=admin.kubeconfig)
    )
    daemons.start("coredns", tools.path("coredns"))


def _start_node(daemons: Daemons, state: Path, node: network.Node) -> None:
    daemons.start(
        node.name,
        *("nsenter", f"--net=/run/netns/{node.name}"),
        *("unshare", "--mount", "--uts"),
        *("env", f"--chdir={ROOT}", sys.executable, "-m", f"{__package__}.node", state, node.name),
    )


def _schedulable_nodes(admin: Admin) -> int:
    return sum(not node["spec"].get("taints") for node in admin.get("nodes")["items"])


if __name__ == "__main__":
    serve(Path(sys.argv[1]), *(socket.socket(fileno=int(door)) for door in sys.argv[2:]))
