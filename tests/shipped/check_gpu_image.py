"""What can be checked of Dockerfile.gpu without a GPU. `make gpu-image` builds the image and runs this.

Its name keeps it out of `make test`, for which the build is too long.
"""

import json

from tests.harness.checkout import EXAMPLES, ROOT
from tests.harness.gpu_image import IMAGE, STORE

PACKAGES = "/opt/venv/lib/python3.11/site-packages"

BUILD = """
import json, horovod.tensorflow as hvd, tensorflow as tf
print(json.dumps({
    "tensorflow": tf.__version__, "cuda": tf.sysconfig.get_build_info()["cuda_version"],
    "built": {name: getattr(hvd, name + "_built")() for name in ("cuda", "nccl", "gloo", "mpi")},
    "nccl": sorted({line.split()[-1] for line in open("/proc/self/maps") if "libnccl" in line}),
}))
"""

# TensorFlow calls this, tsl::internal::DsoLoader::MaybeTryDlopenGPULibraries, only once it has found a GPU.
LOAD_CUDA = f"""
import ctypes
framework = ctypes.CDLL("{PACKAGES}/tensorflow/libtensorflow_framework.so.2")
framework._ZN3tsl8internal9DsoLoader26MaybeTryDlopenGPULibrariesEv(ctypes.create_string_buffer(64))
print(open("/proc/self/maps").read())
"""


def test_tensorflow_finds_its_cuda_libraries():
    loaded = STORE.run(IMAGE, "python", "-c", LOAD_CUDA)
    for name in ("cudart", "cublas", "cublasLt", "cufft", "cusolver", "cusparse", "cudnn"):
        assert f"/lib{name}.so" in loaded


def test_horovod_has_gloo_and_loads_nccl():
    assert json.loads(STORE.run(IMAGE, "python", "-c", BUILD)) == {
        "tensorflow": "2.15.1",
        "cuda": "12.2",
        "built": {"cuda": True, "nccl": 21605, "gloo": True, "mpi": False},
        "nccl": [f"{PACKAGES}/nvidia/nccl/lib/libnccl.so.2"],
    }


def test_it_runs_as_a_user_and_holds_no_compiler(capsys):
    assert STORE.run(IMAGE, "sh", "-c", "touch file && id --user").strip() == "1000"
    assert STORE.run(IMAGE, "sh", "-c", "which g++ cmake nvcc; ls /usr/local/cuda; true") == ""
    with capsys.disabled():
        print(f"\nThe GPU image is {STORE.megabytes(IMAGE)} MB.")


def test_it_holds_this_checkouts_code():
    for source in (ROOT / "operator/disttrain", ROOT / "trainer/disttrain_trainer"):
        compare = ("diff", "--recursive", "--exclude=__pycache__", "/mnt", f"{PACKAGES}/{source.name}")
        assert STORE.run(IMAGE, *compare, options=(f"--volume={source}:/mnt:ro",)) == ""


def test_two_horovod_ranks_train_in_it_on_cpus():
    options = (f"--volume={EXAMPLES / 'horovod-mnist'}:/mnt:ro", "--env=STEPS=50")
    script = "cp /mnt/*.* . && disttrain run job.yaml --report report.json >&2 && cat report.json"

    report = json.loads(STORE.run(IMAGE, "sh", "-c", script, options=options))

    assert (report["phase"], report["steps"], report["examples"]) == ("Succeeded", 50, 2 * 50 * 32)
