"""`t2t-trainer`: its roles, and the flags that must agree with them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import PurePosixPath

from disttrain.errors import InputError
from disttrain.spec.job import JobSpec
from disttrain.topology.estimator import GRACE_SECONDS, shared_folder_warning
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
        grace_after_leader=GRACE_SECONDS,
        notes=[*notes, *shared_folder_warning(replicas)],
    )


def _check_command(replica: Replica) -> None:
    if not replica.command:
        raise InputError(
            "spec.command: tensor2tensor trains on several pods only under the supervisor, which needs a "
            "command to wrap; set it to [t2t-trainer]"
        )
    if _drops_added_words([*replica.command, *replica.args]):
        raise InputError(
            "spec.command: the generated flags are added to the command, and this shell would drop them; "
            """run t2t-trainer directly, or pass them on: [sh, -c, 'exec t2t-trainer "$@"', sh]"""
        )


def _drops_added_words(words: Sequence[str]) -> bool:
    """A shell's inline script sees them only as "$@", and only after a word that becomes its $0."""
    if PurePosixPath(words[0]).name not in ("sh", "bash"):
        return False
    inline = list(dropwhile(lambda word: not re.fullmatch(r"-[a-z]*c[a-z]*", word), words))
    return bool(inline) and (len(inline) < 3 or not re.search(r"\$\{?@", inline[1]))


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
