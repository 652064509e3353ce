"""Stalled: a job that was training has taken no step for far longer than a step lasts."""

from disttrain.diagnosis import units
from disttrain.diagnosis.job import Job, finding
from disttrain.diagnosis.rules import uneven_shards
from disttrain.spec.report import Finding

FIX = (
    "Read the log of the replica that the others wait for, or dump its stack (`py-spy dump`), then restart "
    "the job. Every replica must reach the same collectives."
)
_PATIENCE_SECONDS = 60
_PATIENCE_STEPS = 10
_PAUSES = ("checkpoint", "evaluation", "tracing", "ended")
_PAUSE_PATIENCE_SECONDS = 1800
_WAITING = ("step", "exchange", "compute")


def find(job: Job) -> Finding | None:
    report, idle = job.report, job.report.idle_seconds
    if idle is None or uneven_shards.find(job):
        return None
    step = 1 / report.steps_per_second if report.steps_per_second else None
    pausing = step is None or any(rank.phase in _PAUSES for _, rank in job.ranks)
    if idle < max(_PAUSE_PATIENCE_SECONDS if pausing else _PATIENCE_SECONDS, _PATIENCE_STEPS * (step or 0)):
        return None
    evidence = f"No step for {units.duration(idle)}"
    evidence += f", where one took {units.duration(step)}." if step else "."
    elsewhere = [(name, rank.phase) for name, rank in job.ranks if rank.phase and rank.phase not in _WAITING]
    culprit = None
    if 0 < len(elsewhere) < len(job.ranks):
        culprit, phase = elsewhere[0]
        evidence += f" {culprit} is in `{phase}`, and others wait for it inside a step."
    return finding("Stalled", evidence, FIX, loss=1, saved=None, replica=culprit)
