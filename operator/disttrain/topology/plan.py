"""What a replica is told: TF_CONFIG for TensorFlow, and the plan for the supervisor (docs/protocol.md)."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from disttrain.spec.job import JobSpec
from disttrain.spec.model import Json
from disttrain.spec.names import replica_name
from disttrain.topology.layout import Addresses, Duty, Layout, Replica

VARIABLE = "DISTTRAIN_PLAN"


def python_of(command: Sequence[str]) -> str | None:
    """The interpreter, if the command starts with one."""
    if command and re.fullmatch(r"python(3(\.\d+)?)?", PurePosixPath(command[0]).name):
        return command[0]
    return None


def secret_variables(container: Json) -> list[str]:
    """The names of those that each take one key of a Secret."""
    sources = ((each.get("name"), each.get("valueFrom")) for each in container.get("env", []))
    return [name for name, source in sources if isinstance(source, dict) and source.get("secretKeyRef")]


def tf_config(layout: Layout, replica: Replica) -> dict[str, str]:
    """The variable, or nothing where the strategy has no cluster."""
    cluster = {kind: [each.address for each in members] for kind, members in layout.cluster.items()}
    return {"TF_CONFIG": _compact(_config(layout, replica, cluster))} if cluster else {}


def tf_config_pattern(layout: Layout, replica: Replica, address_of: Addresses) -> Json:
    """The same in a size that does not grow with the job, for the supervisor to expand."""
    cluster = {
        kind: {
            "pattern": address_of(replica_name(members[0].role, "{}")),
            "first": members[0].index,
            "count": len(members),
        }
        for kind, members in layout.cluster.items()
    }
    return _config(layout, replica, cluster)


def supervisor_plan(spec: JobSpec, layout: Layout, replica: Replica, back_end: Json) -> dict[str, str]:
    """The variable. `back_end` has the keys that depend on where the replica runs."""
    plan = {
        "format": 1,
        "strategy": spec.strategy,
        "replica": replica.name,
        "tuning": spec.tuning,
        "batchSize": spec.batch_size,
        "devices": replica.devices,
        "exchange": None if spec.exchange.method == "native" else spec.exchange.to_json(),
        "secretVariables": secret_variables(replica.template.main) or None,
    }
    if spec.checkpoint and replica.duty is Duty.TRAIN:
        plan["checkpoint"] = spec.checkpoint.to_json() | {"leads": replica is layout.leader}
    plan |= replica.plan | back_end
    text = _compact({key: value for key, value in plan.items() if value is not None})
    # A kubelet would expand `$(NAME)` and `$$`.
    return {VARIABLE: text.replace("$", "\\u0024")}


def _config(layout: Layout, replica: Replica, cluster: Mapping[str, object]) -> Json:
    config: Json = {"cluster": cluster, "task": {"type": replica.task.type, "index": replica.task.number}}
    return config | ({"environment": layout.environment} if layout.environment else {})


def _compact(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"))
