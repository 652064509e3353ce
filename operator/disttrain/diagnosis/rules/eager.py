"""EagerExecution: the step runs one operation at a time, from Python.

The compiled step has never run, so the loss is an estimate, from the number of variables.
"""

from disttrain.diagnosis import units
from disttrain.diagnosis.job import NOTABLE, Job, Trainer, finding
from disttrain.spec.report import Finding

FIX = "Put one @tf.function around the whole step, gradient exchange included; in Keras, drop `run_eagerly`."
_SECONDS_A_VARIABLE = 0.0015
"""Python's part in one variable's forward pass, gradient and update."""
_MOST = 0.9


def find(job: Job) -> Finding | None:
    loss = job.loss(_dispatching)
    if loss < NOTABLE:
        return None
    worst, _ = job.worst(_dispatching)
    return finding(
        "EagerExecution",
        f"{min(worst.signals.eager_steps, worst.steps):,} of {worst.steps:,} steps ran eagerly. With "
        f"{worst.signals.gradients.tensors} variables, Python takes an estimated "
        f"{units.duration(_dispatching(worst))} of each {units.duration(worst.step)}.",
        FIX,
        loss=loss,
        saved=loss,
    )


def is_eager(trainer: Trainer) -> bool:
    return trainer.signals.eager_steps > trainer.steps / 2


def _dispatching(trainer: Trainer) -> float:
    if not is_eager(trainer):
        return 0
    return min(trainer.signals.gradients.tensors * _SECONDS_A_VARIABLE, _MOST * trainer.seconds("compute"))
