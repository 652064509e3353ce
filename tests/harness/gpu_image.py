"""Builds Dockerfile.gpu on local stand-ins for its two base images. For root.

Layers are kept in .tools/, so Horovod is compiled again only when something that it depends on has changed.
"""

import shutil
import tempfile
from pathlib import Path

from tests.harness import buildah, conda
from tests.harness.checkout import ROOT, TOOLS

IMAGE = "localhost/disttrain-gpu:1"
STORE = buildah.Store(buildah.FOLDER / "gpu")

_CUDA = "localhost/cuda:1"
_TOOLKIT = ("cuda-nvcc-impl=12.2", "cuda-cudart-static=12.2")


def build() -> None:
    STORE.add_base()
    _add_cuda()
    bases = (f"--build-arg=BASE_IMAGE={buildah.BASE}", f"--build-arg=CUDA_IMAGE={_CUDA}")
    STORE.build(ROOT / "Dockerfile.gpu", IMAGE, "--layers", *bases)


def _add_cuda() -> None:
    """conda-forge's packages of NVIDIA's compiler and runtime, laid out as in NVIDIA's image."""
    prefix = conda.install(_TOOLKIT, TOOLS / "cuda").parent
    with tempfile.TemporaryDirectory() as folder:
        context, toolkit = Path(folder), Path(folder, "toolkit")
        for part in ("bin", "nvvm", "targets"):
            shutil.copytree(prefix / part, toolkit / part, symlinks=True)
        (toolkit / "include").symlink_to("targets/x86_64-linux/include")
        (toolkit / "lib64").symlink_to("targets/x86_64-linux/lib")
        (context / "Dockerfile").write_text("FROM scratch\nCOPY toolkit /usr/local/cuda-12.2\n")
        STORE.build(context / "Dockerfile", _CUDA, "--layers", context=context)


if __name__ == "__main__":
    build()
