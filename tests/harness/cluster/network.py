"""The cluster's network: a bridge, and a namespace a node. There is no default route anywhere.

A second link joins the nodes directly, as a fabric for training would.
"""

from dataclasses import dataclass

from tests.harness import tools
from tests.harness.control_plane import SERVICE_RANGE

BRIDGE = "10.200.0.1"
POD_RANGE = "10.244.0.0/16"
FABRIC = "fabric0"


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    pod_range: str


NODES = [Node(f"node-{number}", f"10.200.0.1{number}", f"10.244.{number}.0/24") for number in (1, 2)]


def connect() -> None:
    """Build the network. The caller is in a new network namespace and has a /run of its own."""
    _ip("link set lo up", "link add lan type bridge", f"address add {BRIDGE}/24 dev lan", "link set lan up")
    for node in NODES:
        _ip(
            f"netns add {node.name}",
            f"link add {node.name} type veth peer name eth0 netns {node.name}",
            f"link set {node.name} master lan up",
            _route_to(node),
        )
        _ip(
            "link set lo up",
            f"address add {node.address}/24 dev eth0",
            "link set eth0 up",
            f"route add {SERVICE_RANGE} dev eth0",
            *(_route_to(other) for other in NODES if other != node),
            options=("-netns", node.name),
        )
    first, second = (node.name for node in NODES)
    _ip(f"link add {FABRIC} type veth peer name {FABRIC} netns {second}", options=("-netns", first))
    for number, node in enumerate(NODES, start=1):
        address = f"address add 10.201.0.{number}/24 dev {FABRIC}"
        _ip(address, f"link set {FABRIC} up", options=("-netns", node.name))


def _route_to(node: Node) -> str:
    return f"route add {node.pod_range} via {node.address}"


def _ip(*commands: str, options=()) -> None:
    tools.run("ip", *options, "-batch", "-", input="\n".join(commands) + "\n")
