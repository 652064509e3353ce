"""From a job to its replicas: who they are, where they are, and what each one is told.

Pure. A strategy is one module and one row of the table below.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from disttrain.spec.job import DistTrainJob, JobSpec, Strategy
from disttrain.spec.names import host_name, replica_name
from disttrain.spec.template import resolve
from disttrain.topology import estimator, horovod, mirrored, parameter_server, tensor2tensor, tfjob
from disttrain.topology.layout import Addresses, Duty, Layout, Replica, Task

_STRATEGIES: dict[Strategy, Callable[[JobSpec, Sequence[Replica]], Layout]] = {
    Strategy.MULTI_WORKER_MIRRORED: mirrored.across_pods,
    Strategy.MIRRORED: mirrored.in_one_pod,
    Strategy.PARAMETER_SERVER: parameter_server.lay_out,
    Strategy.ESTIMATOR: estimator.lay_out,
    Strategy.TENSOR2TENSOR: tensor2tensor.lay_out,
    Strategy.HOROVOD: horovod.lay_out,
    Strategy.TFJOB: tfjob.lay_out,
}
_DUTIES = {"ps": Duty.SERVE, "evaluator": Duty.EVALUATE}


def lay_out(job: DistTrainJob, addresses: Addresses | None = None, *, use_gpus: bool = True) -> Layout:
    """Raises InputError for what the shape rules cannot see, such as flags and templates."""
    address_of = addresses or cluster_addresses(job)
    replicas = []
    for name, role in job.spec.roles.present().items():
        template = resolve(job.spec, name, role)
        if not use_gpus:
            template = replace(template, gpus=0)
        duty = _DUTIES.get(name, Duty.TRAIN)
        replicas += [
            Replica(
                role=name,
                index=index,
                address=address_of(replica_name(name, index)),
                template=template,
                task=Task(name, index),
                duty=duty,
                command=template.command,
                args=template.args,
                computes=duty is Duty.TRAIN,
            )
            for index in range(role.replicas)
        ]
    return _STRATEGIES[job.spec.strategy](job.spec, replicas)


def cluster_addresses(job: DistTrainJob) -> Addresses:
    """Names under the job's headless Service. The pod's search path adds the cluster's domain."""
    return lambda replica: f"{host_name(job.name, replica)}.{job.name}.{job.namespace}.svc:{job.spec.port}"
