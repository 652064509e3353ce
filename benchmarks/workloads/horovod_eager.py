"""The step of horovod_tape run eagerly, so that every probe runs at every step."""

from benchmarks.workloads.horovod_tape import batches, train


def prepare():
    return lambda: train(*next(batches))
