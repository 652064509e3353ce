"""The Service and the pods of a job. A pod is the user's template, whole, with our additions."""

import copy

from disttrain.errors import InputError
from disttrain.kube import code, gpus, injection, labels, network, schedulers, secrecy
from disttrain.kube.site import Site
from disttrain.spec import names
from disttrain.spec.job import DistTrainJob, Strategy
from disttrain.spec.model import Json
from disttrain.spec.template import main_container
from disttrain.topology import cluster_addresses, plan
from disttrain.topology.layout import Layout, Replica

MAX_INLINE_REPLICAS = 64
"""Above this, TF_CONFIG in every pod would fill etcd, so the supervisor builds it."""


def records_port(job: DistTrainJob) -> int:
    return job.spec.port + 1


def token(job: DistTrainJob) -> str:
    """What a supervisor asks of whoever gives it orders. docs/security.md says who can learn it."""
    return job.metadata.uid or ""


def check(layout: Layout) -> None:
    """What a cluster needs and `disttrain run` does not."""
    for replica in layout.replicas:
        if not replica.template.main.get("image"):
            raise InputError(f"spec.image: {replica.role} has no image, and a pod needs one; set it")


def everything(job: DistTrainJob, layout: Layout, site: Site | None = None) -> list[Json]:
    check(layout)
    site = site or Site()
    return [
        *filter(None, [pod_group(job, layout, site)]),
        service(job),
        *([injection.config_map(job)] if needs_trainer(job, layout) else []),
        *(pod(job, layout, each, site) for each in layout.replicas),
    ]


def needs_trainer(job: DistTrainJob, layout: Layout) -> bool:
    return any(is_supervised(job, each) for each in layout.replicas)


def pod_group(job: DistTrainJob, layout: Layout, site: Site) -> Json | None:
    if not job.spec.gang:
        return None
    by_role = {each.role: each for each in layout.replicas}
    samples = {role: pod(job, layout, each, site) for role, each in by_role.items()}
    return schedulers.pod_group(job, [samples[each.role] for each in layout.replicas])


def is_supervised(job: DistTrainJob, replica: Replica) -> bool:
    return job.status.supervised and bool(replica.command)


def service(job: DistTrainJob) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": labels.owned_metadata(job, job.name),
        "spec": {
            "clusterIP": "None",
            "selector": {labels.JOB: job.name},
            # Peers must find each other in order to become ready.
            "publishNotReadyAddresses": True,
            "ports": [{"name": "tcp-training", "port": job.spec.port}],
        },
    }


def pod(job: DistTrainJob, layout: Layout, replica: Replica, site: Site) -> Json:
    template = copy.deepcopy(replica.template.document)
    spec = template["spec"]
    main = main_container(spec["containers"])
    spec |= {
        "hostname": names.host_name(job.name, replica.name),
        "subdomain": job.name,
        "restartPolicy": "Never",
    }
    if job.spec.strategy is Strategy.TFJOB:
        # tf-operator has a Service a replica, and scripts rely on its bare name.
        searches = spec.setdefault("dnsConfig", {}).setdefault("searches", [])
        searches.append(f"{job.name}.{job.namespace}.svc.{site.domain}")

    if not secrecy.reads_secrets(spec, main):
        main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    network.share_the_node(spec, main, (job.spec.port, records_port(job)))
    _set_command(job, layout, replica, spec, main)
    _add_env(main, gpus.equip(spec, main, replica.gpus, site.gpus))
    if job.spec.tuning == "auto":
        _mount(
            spec, main, {"name": "disttrain-shm", "emptyDir": {"medium": "Memory"}}, {"mountPath": "/dev/shm"}
        )
    metadata = _metadata(job, replica, template.get("metadata", {}), main["name"])
    metadata["annotations"][labels.SIZE] = str(len(layout.replicas))
    made = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    schedulers.enlist(job, made, len(layout.replicas), site.coscheduler)
    return made


def _metadata(job: DistTrainJob, replica: Replica, given: Json, main_name: str) -> Json:
    ours = labels.owned_metadata(job, names.pod_name(job.name, replica.name, job.status.attempts))
    place = {
        labels.ROLE: replica.role,
        labels.INDEX: str(replica.index),
        labels.ATTEMPT: str(job.status.attempts),
    }
    annotations = {"kubectl.kubernetes.io/default-container": main_name}
    # A mesh proxy hangs gRPC between replicas. The template can ask for one, by label or by annotation.
    mesh = "sidecar.istio.io/inject"
    if mesh not in given.get("labels", {}):
        annotations[mesh] = "false"
    return (
        given
        | ours
        | {
            "labels": given.get("labels", {}) | ours["labels"] | place,
            "annotations": annotations | given.get("annotations", {}) | {labels.MAIN_CONTAINER: main_name},
        }
    )


def _set_command(job: DistTrainJob, layout: Layout, replica: Replica, spec: Json, main: Json) -> None:
    supervised = is_supervised(job, replica)
    by_pattern = supervised and bool(layout.cluster) and len(layout.replicas) > MAX_INLINE_REPLICAS
    env = replica.env | network.variables(job.spec) | ({} if by_pattern else plan.tf_config(layout, replica))
    command = replica.command
    if supervised:
        final_file = main.get("terminationMessagePath", "/dev/termination-log")
        place = secrecy.point_out(spec, main) | network.lend_hosts_file(job.spec, spec, main)
        place |= {"listen": f":{records_port(job)}", "finalFile": final_file} | _ending(spec)
        place |= {"attempt": job.status.attempts, "token": token(job) or None}
        needed = by_pattern or bool(layout.unsupervised_harm)
        if needed:
            place["required"] = True
        if by_pattern:
            place["tfConfig"] = plan.tf_config_pattern(layout, replica, cluster_addresses(job))
        if job.spec.code:
            place["code"] = code.plan(job.spec.code)
            for volume, mount in code.volumes(job.spec.code):
                _mount(spec, main, volume, mount)
        env |= plan.supervisor_plan(job.spec, layout, replica, place)
        command = injection.wrap(command, needed=needed, final_file=final_file)
        volume = {"name": injection.VOLUME, "configMap": {"name": injection.config_map_name(job)}}
        _mount(spec, main, volume, {"mountPath": injection.FOLDER, "readOnly": True})
    for key, words in (("command", command), ("args", replica.args)):
        main.pop(key, None)
        if words:
            main[key] = words
    _add_env(main, env)


def _ending(spec: Json) -> Json:
    """Keeps the final record within what the kubelet allows, in size and in time."""
    # A pod's termination messages share 12 KiB evenly. Admission webhooks may add containers of their own.
    containers = len(spec["containers"]) + len(spec.get("initContainers", [])) + 2
    grace = spec.get("terminationGracePeriodSeconds", 30)
    return {"finalBytes": min(3000, 12 * 1024 // containers), "stopGraceSeconds": max(grace - 1, 1)}


def _add_env(main: Json, variables: dict[str, str]) -> None:
    """Ours go first, so that the user's can refer to them."""
    given = main.get("env", [])
    taken = {each.get("name") for each in given}
    ours = [{"name": name, "value": value} for name, value in variables.items() if name not in taken]
    main["env"] = [*ours, *given]


def _mount(spec: Json, main: Json, volume: Json, mount: Json) -> None:
    mounts = main.setdefault("volumeMounts", [])
    if not any(str(each.get("mountPath")).rstrip("/") == mount["mountPath"] for each in mounts):
        mounts.append({"name": volume["name"]} | mount)
        spec.setdefault("volumes", []).append(volume)
