"""MirroredStrategy and MultiWorkerMirroredStrategy."""

from collections.abc import Sequence

from disttrain.spec.job import JobSpec
from disttrain.topology.layout import Layout, Replica, led_by


def in_one_pod(spec: JobSpec, replicas: Sequence[Replica]) -> Layout:
    return Layout(replicas, synchronous=True)


def across_pods(spec: JobSpec, replicas: Sequence[Replica]) -> Layout:
    notes: list[str] = []
    if replicas[0].role == "master":  # TensorFlow refuses that name here.
        replicas, notes = led_by("chief", replicas)
    # An evaluator that builds the strategy must find itself in the cluster.
    return Layout(replicas, synchronous=True, cluster_types=("chief", "worker", "evaluator"), notes=notes)
