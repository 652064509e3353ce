"""What a step sends, and how much of it is sparse gradients."""

from dataclasses import dataclass

from disttrain.diagnosis.job import Job

MATERIAL = 0.2
"""The share of a step from which the exchange is worth a finding."""
_SHORT_EXCHANGE_SECONDS = 0.03
_FEW_BYTES = 200_000


@dataclass(frozen=True)
class Traffic:
    sent: float | None
    """Bytes that a replica sends in a step."""
    sparse_share: float


def of(job: Job) -> Traffic:
    signals = job.trainers[0].signals
    steady, gradients, devices = signals.steady, signals.gradients, max(job.report.devices, 2)
    # A ring sends each byte twice, but for the part that is the sender's own.
    dense = gradients.bytes * (2 * (devices - 1) / devices if job.report.synchronous else 1)
    if not steady.steps or not steady.sent_bytes:
        return Traffic(dense or None, 0)
    sent = steady.sent_bytes / steady.steps
    return Traffic(sent, max(1 - dense / sent, 0) if gradients.sparse and job.report.synchronous else 0)


def is_light(job: Job) -> bool:
    """Whether the exchange is mostly fixed cost, which sending fewer bytes would not remove."""
    sent = of(job).sent
    return job.exchange < _SHORT_EXCHANGE_SECONDS or (sent is not None and sent < _FEW_BYTES)
