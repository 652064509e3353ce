"""NetworkBound: a step sends more than the link carries in good time."""

from typing import NamedTuple

from disttrain.diagnosis import scale_down, traffic, units
from disttrain.diagnosis.job import LEAST_GAIN, NOTABLE, Job, finding
from disttrain.diagnosis.rules import hotspot, transport
from disttrain.spec.job import Strategy
from disttrain.spec.report import Finding
from disttrain.spec.signals import Gradients

_LOW_RANK_MIN_BYTES = 4 * 65_536
_LOW_RANK_LEFT = 0.03
"""The share of a tensor's bytes that `lowRank` still sends."""
_CPU_CODING_BYTES_A_SECOND = 1e9
"""How fast a CPU compresses and expands gradients. On a GPU the cost is too small to matter."""
_COPY_SHARE = 0.25
"""The share of that time that a plain copy takes, as `periodic` makes of the weights."""
_PERIOD = 64
_HIDING_SHARE = 0.5
"""The share of the computing that comes after the first gradient has left."""
_LOSSY = "which changes the model: check its accuracy."


class _Cure(NamedTuple):
    fix: str
    left: float
    """The seconds of exchange that remain for each step's worth of examples."""
    method: str | None = None


def find(job: Job) -> Finding | None:
    if job.exchange_share < traffic.MATERIAL or traffic.is_light(job):
        return None
    flow = traffic.of(job)
    loss = job.exchange_share * (1 - flow.sparse_share) * (1 - hotspot.excess_share(job))
    if loss < NOTABLE:
        return None
    cure = _cure(job, job.exchange * (1 - flow.sparse_share))
    fix, method = cure.fix, cure.method
    saved = (job.exchange * (1 - flow.sparse_share) - cure.left) / job.step
    alone = scale_down.one_worker(job)
    if alone and (method is None or alone.saved >= saved):
        fix, saved, method = alone.advice, alone.saved, None
    else:
        fix = f"{alone.advice if alone else _harmless_cures(job)} {fix}"
    return finding("NetworkBound", _evidence(job, flow), fix, loss=loss, saved=saved, exchange=method)


def _evidence(job: Job, flow: traffic.Traffic) -> str:
    time = f"{units.duration(job.exchange)}, {job.exchange_share:.0%} of the step"
    if flow.sent is None:
        return f"The exchange takes {time}."
    text = f"Each step sends {units.size(flow.sent)} at {units.bit_rate(flow.sent / job.exchange)}: {time}"
    gradients = job.trainers[0].signals.gradients
    if gradients.largest and gradients.bytes:
        largest = gradients.largest[0]
        text += f"; `{largest.name}` is {largest.bytes / gradients.bytes:.1%} of the gradients"
    return f"{text}."


def _harmless_cures(job: Job) -> str:
    report, cures = job.report, ["a faster network"]
    if report.strategy in (Strategy.MULTI_WORKER_MIRRORED, Strategy.DATA_PARALLEL):
        # With a reason, the default has already been tried.
        if report.exchange is None or (report.exchange.method == "native" and not report.exchange.reason):
            cures.insert(0, _overlapping(job))
        signals = job.trainers[0].signals
        if signals.gpus_seen and not transport.uses_nccl(job, signals):
            return f"{transport.ASK_FOR_NCCL} That keeps the model as it is, as would {' or '.join(cures)}."
    return f"To keep the model as it is, use {' or '.join(cures)}."


def _overlapping(job: Job) -> str:
    """At least what the backward pass hides. Factors may also send less."""
    hidden = min(job.exchange, _HIDING_SHARE * job.typical(lambda trainer: trainer.phases["compute"]))
    gain = job.step / (job.step - hidden)
    return "`exchange.method: exact`" + f" ({gain:.1f}x or more)" * (gain >= LEAST_GAIN)


def _cure(job: Job, seconds: float) -> _Cure:
    """The first of the strategy's exchange methods that about halves the exchange."""
    report, signals = job.report, job.trainers[0].signals
    in_use = report.exchange.method if report.exchange else "native"
    coding = 0 if signals.gpus_seen else signals.gradients.bytes / _CPU_CODING_BYTES_A_SECOND
    methods: list[tuple[str, float]] = []
    if report.strategy in (Strategy.MULTI_WORKER_MIRRORED, Strategy.DATA_PARALLEL) and in_use != "periodic":
        if in_use != "lowRank":
            methods.append(("lowRank", seconds * (1 - _compressible(signals.gradients)) + coding))
        methods.append(("periodic", seconds / _PERIOD + coding * _COPY_SHARE))
    elif report.strategy == Strategy.HOROVOD and in_use == "native":
        methods.append(("fp16", seconds / 2 + coding))
    for method, left in methods:
        if left < 0.6 * seconds:
            return _Cure(f"For more, set `exchange.method: {method}`, {_LOSSY}", left, method)
    return _Cure(f"Or {scale_down.LARGER_BATCH}", seconds / 4)


def _compressible(gradients: Gradients) -> float:
    """The share of the bytes that lowRank removes. Tensors that are not listed count as of equal size."""
    sizes = [variable.bytes for variable in gradients.largest]
    rest, others = gradients.bytes - sum(sizes), gradients.tensors - len(sizes)
    large = sum(size for size in sizes if size >= _LOW_RANK_MIN_BYTES)
    if others > 0 and rest / others >= _LOW_RANK_MIN_BYTES:
        large += rest
    return min(large / gradients.bytes, 1) * (1 - _LOW_RANK_LEFT) if gradients.bytes else 0
