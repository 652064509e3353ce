"""tf-operator's TF_CONFIG: the roles as they were written, with nothing promoted or renamed."""

from collections.abc import Sequence

from disttrain.spec.job import ROLE_NAMES, JobSpec
from disttrain.topology.layout import Layout, Replica

GRACE_SECONDS = 10
"""tf-operator does not wait at all. This is long enough to get the other trainers' last steps."""


def lay_out(spec: JobSpec, replicas: Sequence[Replica]) -> Layout:
    has_ps = any(each.role == "ps" for each in replicas)
    return Layout(
        replicas,
        synchronous=not has_ps if spec.synchronous is None else spec.synchronous,
        cluster_types=ROLE_NAMES if len(replicas) > 1 else (),
        environment="cloud",
        grace_after_leader=GRACE_SECONDS,
    )
