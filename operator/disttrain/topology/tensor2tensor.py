"""`t2t-trainer`: its roles, and the flags that must agree with them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from disttrain.errors import InputError
from disttrain.spec.job import JobSpec
from disttrain.topology.estimator import shared_folder_warning
from disttrain.topology.layout import Layout, Replica, led_by

Flags = dict[str, object]


def lay_out(spec: JobSpec, replicas: Sequence[Replica]) -> Layout:
    for each in replicas:
        _check_command(each)
    if len(replicas) == 1:
        return Layout([_with_flags(replicas[0], {"worker_gpu": replicas[0].gpus})], synchronous=True)

    sync = spec.tensor2tensor.sync
    replicas, notes = led_by("master" if sync else "chief", replicas)
    trainers = [each for each in replicas if each.role != "ps"]
    servers = [each for each in replicas if each.role == "ps"]
    flagged = [
        _with_flags(
            replace(trainer, computes=not sync),
            {
                "schedule": "train",
                "master": f"grpc://{trainer.address}",
                "sync": str(sync).lower(),
                "ps_replicas": len(servers),
                "ps_gpu": servers[0].gpus if sync else 0,
                "worker_replicas": len(trainers),
                "worker_job": f"/job:{trainer.task.type}",
                "worker_id": number,
                "worker_gpu": 0 if sync else trainer.gpus,
            },
        )
        for number, trainer in enumerate(trainers)
    ]
    # One command serves every role, so a schedule in it is meant for the trainers: the last flag wins.
    flagged += [replace(ps, computes=sync, args=[*ps.args, "--schedule=run_std_server"]) for ps in servers]
    return Layout(
        flagged,
        synchronous=sync,
        cluster_types=("chief", "master", "worker", "ps"),
        environment="cloud",
        leader_decides=True,
        notes=[*notes, *shared_folder_warning(replicas)],
    )


def _check_command(replica: Replica) -> None:
    words = [*replica.command, *replica.args]
    if not replica.command:
        raise InputError(
            "spec.command: tensor2tensor trains on several pods only under the supervisor, which needs a "
            "command to wrap; set it to [t2t-trainer]"
        )
    if PurePosixPath(words[0]).name in ("sh", "bash") and "-c" in words and not any("$@" in w for w in words):
        raise InputError(
            "spec.command: the generated flags are added to the command, and `sh -c` would drop them; "
            "run t2t-trainer directly, with its flags in spec.args"
        )


def _with_flags(replica: Replica, flags: Flags) -> Replica:
    given = _given_flags([*replica.command, *replica.args])
    for name, value in flags.items():
        if name in given and given[name] != str(value):
            raise InputError(
                f"spec.args: your --{name}={given[name]} contradicts --{name}={value}, which {replica.name} "
                "needs for this job's roles; remove yours"
            )
    added = [f"--{name}={value}" for name, value in flags.items() if name not in given and name != "sync"]
    if flags.get("sync") == "true" and "sync" not in given:
        added.append("--sync")
    return replace(replica, args=[*replica.args, *added])


def _given_flags(words: Sequence[str]) -> dict[str, str]:
    """Reads `--name=value`, `--name value`, `--sync` and `--nosync`, as absl does."""
    flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if not word.startswith("-"):
            continue
        name, has_value, value = word.lstrip("-").partition("=")
        if name in ("sync", "nosync"):
            on = value.lower() in ("true", "t", "1") if has_value else name == "sync"
            flags["sync"] = str(on).lower()
        else:
            flags[name] = value if has_value else following
    return flags
