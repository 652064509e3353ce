"""What a cluster's administrator decides for all of its jobs."""

from dataclasses import dataclass, field

from disttrain.kube.gpus import GpuDefaults


@dataclass(frozen=True)
class Site:
    domain: str = "cluster.local"
    gpus: GpuDefaults = field(default_factory=GpuDefaults)
    coscheduler: str = "scheduler-plugins-scheduler"
    """The name of the scheduler that has the coscheduling plug-in."""
