"""Owns the cluster's cgroups and state folder, and removes both once its namespaces are gone."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.harness.cluster import cgroups, images, network

# The shell stays as pid 1, where it reaps orphaned container shims. Its end kills the whole namespace.
_IN_PRIVATE_NAMESPACES = (
    *("setpriv", "--pdeathsig=KILL"),
    *("unshare", "--pid", "--kill-child", "--mount-proc", "--net"),
    *("sh", "-c", '"$@"; exit', "init"),
)


def keep(state: Path, doors: list[str]) -> None:
    try:
        images.write_all(state / "images")
        with cgroups.subtree(state.name, [node.name for node in network.NODES]):
            inside = subprocess.Popen(
                [*_IN_PRIVATE_NAMESPACES, sys.executable, "-m", f"{__package__}.inside", state, *doors],
                pass_fds=[int(door) for door in doors],
            )
            for request in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(request, lambda *_: inside.kill())
            inside.wait()
    finally:
        shutil.rmtree(state)


if __name__ == "__main__":
    keep(Path(sys.argv[1]), sys.argv[2:])
