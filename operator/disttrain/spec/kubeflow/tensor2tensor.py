"""The TFJob that hangs: `t2t-trainer` with no master. It is corrected with a note, or refused."""

from pathlib import PurePosixPath

from disttrain.errors import InputError
from disttrain.spec.job import Strategy
from disttrain.spec.kubeflow.replicas import ReplicaSpec
from disttrain.spec.model import Json

_PROGRAMS = ("t2t-trainer", "t2t_trainer")
_SHELLS = ("sh", "bash")
_GENERATED = (
    "master",
    "schedule",
    "ps_replicas",
    "ps_gpu",
    "worker_replicas",
    "worker_job",
    "worker_id",
    "worker_gpu",
)
_HANG = (
    "t2t-trainer would hang in this TFJob: with no master in TF_CONFIG no replica is the chief, so every "
    "worker waits for the model for ever"
)


def correct(replicas: dict[str, ReplicaSpec], notes: list[str]) -> Json:
    """The fields of the spec that change. Takes the flags that will be generated out of `replicas`."""
    runs_it = any(_names_it(word) for each in replicas.values() for word in each.words)
    if not runs_it or sum(each.replicas for each in replicas.values()) == 1:
        return {}
    if "master" in replicas:
        notes.append(
            "t2t-trainer 1.15 trains on several pods only under strategy Tensor2Tensor; consider it."
        )
        return {}
    if obstacle := _obstacle(replicas):
        raise InputError(f"spec.tfReplicaSpecs: {_HANG}; {obstacle}, and strategy Tensor2Tensor will lead it")

    taken: dict[str, str] = {}
    for each in replicas.values():
        words = _without_generated(each.words, taken)
        start = next(index for index, word in enumerate(words) if _names_it(word)) + 1
        each.command, each.args = words[:start], words[start:]
    notes.append(f"{_HANG}. It now has strategy Tensor2Tensor, which appoints one and generates the flags.")
    if taken:
        notes.append(f"These flags are now generated from the roles: --{', --'.join(taken)}.")
    sync = taken.get("sync", "false").lower() in ("true", "t", "1")
    return {"strategy": Strategy.TENSOR2TENSOR} | ({"tensor2tensor": {"sync": True}} if sync else {})


def _names_it(word: str) -> bool:
    return not word.startswith("-") and any(program in word for program in _PROGRAMS)


def _obstacle(replicas: dict[str, ReplicaSpec]) -> str | None:
    if "ps" not in replicas:
        return "add a PS"
    if "evaluator" in replicas:
        return "remove the Evaluator"
    for each in replicas.values():
        program = next((word for word in each.words if _names_it(word)), None)
        if (
            not program
            or not each.command
            or " " in program
            or PurePosixPath(each.command[0]).name in _SHELLS
        ):
            return "give every role the command [t2t-trainer], with its flags in args"
    return None


def _without_generated(words: list[str], taken: dict[str, str]) -> list[str]:
    kept = []
    remaining = iter(words)
    for word in remaining:
        name, has_value, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or name not in (*_GENERATED, "sync", "nosync"):
            kept.append(word)
        elif name in _GENERATED:
            taken[name] = value if has_value else next(remaining, "")
        else:
            taken["sync"] = value if has_value else str(name == "sync")
    return kept
