"""TFJob and MPIJob, rewritten as DistTrainJob."""

from disttrain.errors import InputError
from disttrain.spec.model import Json

GROUP = "kubeflow.org"
KINDS = ("TFJob", "MPIJob")


def convert(document: Json, notes: list[str]) -> Json:
    raise InputError("kind: this kind cannot be imported yet")
