"""InputBound: steps wait for their next batch."""

from disttrain.diagnosis import units
from disttrain.diagnosis.job import FRAMEWORK_SECONDS, NOTABLE, Job, Trainer, finding
from disttrain.spec.report import Finding


def find(job: Job) -> Finding | None:
    loss = job.loss(_waiting)
    if loss < NOTABLE:
        return None
    worst, culprit = job.worst(_waiting)
    return finding(
        "InputBound",
        f"{worst.label if culprit else 'A replica'} waits {units.duration(_waiting(worst))} for input "
        f"in each {units.duration(worst.step)} step.",
        "Give `map` num_parallel_calls=tf.data.AUTOTUNE, `cache` what fits, and end the pipeline with "
        "`prefetch(tf.data.AUTOTUNE)`. If it has these, move the data to faster storage or add CPUs.",
        loss=loss,
        saved=loss,
        replica=culprit,
    )


def _waiting(trainer: Trainer) -> float:
    seconds = trainer.seconds("input")
    return seconds if seconds > FRAMEWORK_SECONDS else 0
