"""Horovod over Gloo: the first worker's supervisor holds the rendezvous, so there is no launcher."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from disttrain.errors import InputError
from disttrain.spec.job import JobSpec
from disttrain.spec.template import resolve
from disttrain.topology.layout import Layout, Replica

_LAUNCHERS = ("horovodrun", "mpirun", "mpiexec")


def lay_out(spec: JobSpec, replicas: Sequence[Replica]) -> Layout:
    first = replicas[0]
    if not first.command:
        raise InputError(
            "spec.command: the supervisor starts Horovod's ranks and needs their command, or each pod would "
            "train alone; set it, such as [python, train.py]"
        )
    if (launcher := PurePosixPath(first.command[0]).name) in _LAUNCHERS:
        raise InputError(
            f"spec.command: DistTrain starts the ranks itself; remove {launcher} and its flags, and keep the "
            "training command that follows them"
        )
    # From the manifest, so that a machine with no GPU runs as many ranks as the cluster would.
    role = spec.roles.present()["worker"]
    processes = role.processes or resolve(spec, "worker", role).gpus or 1
    ranks = {"rendezvous": first.address, "pods": len(replicas), "processes": processes}
    return Layout(
        [
            replace(each, processes=processes, plan={"horovod": ranks | {"pod": each.index}})
            for each in replicas
        ],
        synchronous=True,
    )
