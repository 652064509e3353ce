"""Lends this machine's Python to pods, read-only and at the same paths, in place of a large image.

Trainer pods get the environment but not the checkout's source, so `disttrain_trainer` reaches them only if
the operator puts it there.
"""

import json
import sys
from pathlib import Path

from tests.harness.checkout import ROOT
from tests.harness.cluster import images

_PYTHON = [Path(folder) for folder in ("/usr/lib", "/usr/lib64", sys.base_prefix, sys.prefix)]


def trainer_template(*folders: Path, **container) -> dict:
    """A job's `spec.template` with Python and `folders`, which spreads the job's pods over the nodes."""
    volumes, volume_mounts = host_paths(*_PYTHON, *folders)
    spread = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"spread": "true"}},
    }
    return {
        "metadata": {"labels": {"spread": "true"}},
        "spec": {
            "containers": [{"name": "trainer", "volumeMounts": volume_mounts, **container}],
            "volumes": volumes,
            "topologySpreadConstraints": [spread],
        },
    }


def chart_values() -> str:
    volumes, volume_mounts = host_paths(*_PYTHON, ROOT / "operator", ROOT / "trainer")
    repository, tag = images.OPERATOR.split(":")
    return json.dumps(
        {
            "image": {"repository": repository, "tag": tag},
            "extraVolumes": volumes,
            "extraVolumeMounts": volume_mounts,
        }
    )


def host_paths(*folders: Path) -> tuple[list[dict], list[dict]]:
    """The volumes, and the volume mounts, that show these folders."""
    named = {f"host-{n}": str(folder) for n, folder in enumerate(sorted(set(folders))) if folder.exists()}
    return (
        [{"name": name, "hostPath": {"path": path}} for name, path in named.items()],
        [{"name": name, "mountPath": path, "readOnly": True} for name, path in named.items()],
    )
