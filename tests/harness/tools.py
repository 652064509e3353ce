"""The Kubernetes and Prometheus programs that the tests run, pinned, and installed on first use."""

import functools
import subprocess
from pathlib import Path

from tests.harness import conda
from tests.harness.checkout import TOOLS

PACKAGES = (
    "coredns=1.8",
    "etcd=3.4",
    "kubernetes-client=1.34.3",
    "kubernetes-helm=4.2",
    "kubernetes-node=1.34.3",
    "kubernetes-server=1.34.3",
    "prometheus=2.34",
)


@functools.cache
def folder() -> Path:
    return conda.install(PACKAGES, TOOLS / "kubernetes")


def path(name: str) -> Path:
    return folder() / name


def run(*command, check=True, timeout=120, **options) -> subprocess.CompletedProcess[str]:
    """Run a command to its end. Unlike `subprocess.run`'s, a failure shows what the command printed."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=timeout, **options)
    if check and result.returncode:
        raise RuntimeError(
            f"{' '.join(words)} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result


if __name__ == "__main__":
    print(folder())
