"""Puts the supervisor into a pod whose image has nothing of ours.

The trainer package travels as a zip in a ConfigMap, so there is no second image to pull and no pull secret.
"""

import base64
import io
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from disttrain.kube.labels import MANAGED, owned_metadata
from disttrain.spec import names
from disttrain.spec.job import DistTrainJob
from disttrain.spec.model import Json
from disttrain.topology.plan import python_of

VOLUME = "disttrain-trainer"
FOLDER = "/opt/disttrain"
_ZIP = "trainer.zip"
_SHELL = "/bin/sh"
_NO_PYTHON = "disttrain: no Python 3.7 or later to run the supervisor"
"""The termination message of the wrapper below, and of the trainer package under an older Python."""

_FIND_PYTHON = (
    "for p in python3 python; do "
    f'if command -v $p >/dev/null; then exec $p {FOLDER}/{_ZIP} -- "$@"; fi; done; '
)
_ENTRY_POINT = 'import runpy\n\nrunpy.run_module("disttrain_trainer", run_name="__main__")\n'


def config_map_name(job: DistTrainJob) -> str:
    return job.status.shared_trainer or f"{job.name}-disttrain"


def config_map(job: DistTrainJob) -> Json:
    return _config_map(owned_metadata(job, config_map_name(job)))


def shared_config_map(owners: dict[str, str]) -> Json:
    """`owners` are jobs' names, by UID."""
    kind = {"apiVersion": names.API_VERSION, "kind": names.KIND}
    references = [kind | {"name": name, "uid": uid} for uid, name in owners.items()]
    return _config_map(
        {"generateName": "disttrain-trainer-", "labels": MANAGED, "ownerReferences": references}
    )


def _config_map(metadata: Json) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "immutable": True,
        "binaryData": {_ZIP: _archive()},
    }


def wrap(command: list[str], *, needed: bool, final_file: str) -> list[str]:
    """The command under the supervisor. With no Python it runs bare, unless the supervisor is `needed`."""
    if python := python_of(command):
        return [python, f"{FOLDER}/{_ZIP}", "--", *command]
    otherwise = f'echo "{_NO_PYTHON}" >"$0"; exit 127' if needed else 'exec "$@"'
    return [_SHELL, "-c", _FIND_PYTHON + otherwise, final_file, *command]


def could_not_start(container: Json, terminated: Json) -> bool:
    """Whether the wrapper, and not the user's command, is what failed."""
    wrapped = any(word.startswith(_FIND_PYTHON) for word in container.get("command", []))
    message = terminated.get("message", "")
    no_shell = terminated.get("reason") in ("StartError", "ContainerCannotRun") and _SHELL in message
    return (wrapped and no_shell) or bool(message.startswith(_NO_PYTHON))


@cache
def _archive() -> str:
    spec = find_spec("disttrain_trainer")
    assert spec and spec.origin, "both packages are in one distribution"
    package = Path(spec.origin).parent
    sources = {str(each.relative_to(package.parent)): each.read_bytes() for each in package.rglob("*.py")}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in sorted((sources | {"__main__.py": _ENTRY_POINT.encode()}).items()):
            # A bare ZipInfo has a fixed date, so the same code gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), source, zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()
