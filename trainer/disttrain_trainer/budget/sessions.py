"""Divides the steps of TF1 sessions, whose graphs cannot be changed, by tracing a few of them.

A trace shows how long this task's own devices waited for input and computed. Where a step involves a ps or a
collective, the rest of it is exchange. Traces become rarer as training goes on, down to one step in 500.
"""

from __future__ import annotations

import os
import re
import statistics
import sys
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, NamedTuple

import tensorflow as tf

from disttrain_trainer import recorder
from disttrain_trainer.budget import first_batch, gradients
from disttrain_trainer.budget.account import account, before_report
from disttrain_trainer.budget.clock import (
    CHECKPOINT,
    COMPUTE,
    EXCHANGE,
    FIRST_CALL,
    INPUT,
    SESSION,
    UNKNOWN,
    clock,
    timed,
)
from disttrain_trainer.probes import patching

_MOST_STEPS_BETWEEN_TRACES = 500
_TRACES_KEPT = 8
_TYPE = re.compile(r"= (\w+)\(")
_INPUT = re.compile(r"IteratorGetNext|QueueDequeue")
_COLLECTIVE = re.compile(r"Horovod(All|Grouped|Broadcast)|Collective|NcclAll")
_TRANSFER = re.compile(r"_(Host)?(Send|Recv)$")


class _Trace(NamedTuple):
    input: float
    compute: float
    # The activity that has the rest of a step.
    rest: int


def watch() -> None:
    v1 = tf.compat.v1
    patching.wrap(v1.Session, "_do_run", timed(UNKNOWN))
    patching.wrap(v1.train.Saver, "save", timed(CHECKPOINT))
    patching.wrap(v1.train.Optimizer, "apply_gradients", gradients.measuring)


class Steps:
    """Stands in for `do_run`, which is `BaseSession._do_run`, in the runs that are training steps."""

    def __init__(self, do_run: Callable[..., Any]) -> None:
        self._do_run = do_run
        self._c_api = sys.modules[tf.compat.v1.Session.__base__.__module__].tf_session
        self._count = 0
        self._next_traced = 2
        self._traces: deque[_Trace] = deque(maxlen=_TRACES_KEPT)
        self._undivided: list[float] = []
        before_report.append(self._divide)

    def __call__(
        self, session: Any, handle: Any, targets: Any, fetches: Any, feeds: Any, options: Any, metadata: Any
    ) -> Any:
        run = (session, handle, targets, fetches, feeds)
        activity = SESSION if self._count else FIRST_CALL
        if not clock.enter(activity):
            return self._do_run(*run, options, metadata)
        started = monotonic()
        self._count += 1
        try:
            if activity == FIRST_CALL:
                first_batch.saw(list(feeds.values()))
                return self._do_run(*run, options, metadata)
            if self._count < self._next_traced:
                return self._do_run(*run, options, metadata)
            self._next_traced = self._count + min(self._count // 2, _MOST_STEPS_BETWEEN_TRACES)
            return self._run_traced(run, options, metadata)
        finally:
            if activity == SESSION:
                self._undivided.append(monotonic() - started)
            clock.leave(activity)

    def _run_traced(self, run: tuple[Any, ...], options: Any, metadata: Any) -> Any:
        c_api, asked = self._c_api, None
        # A server gives only a full trace, which on a GPU would start CUDA's profiler inside the job.
        remote = bool(run[0].sess_str)
        if remote and os.path.exists("/dev/nvidiactl"):
            return self._do_run(*run, options, metadata)
        with recorder.guard("Asking for a step's trace"):
            asked = tf.compat.v1.RunOptions.FromString(c_api.TF_GetBuffer(options) if options else b"")
        # A run for which the script wants metadata of its own is left alone.
        if asked is None or asked.trace_level or asked.output_partition_graphs:
            return self._do_run(*run, options, metadata)
        asked.trace_level = asked.FULL_TRACE if remote else asked.SOFTWARE_TRACE
        options, metadata = c_api.TF_NewBufferFromString(asked.SerializeToString()), c_api.TF_NewBuffer()
        try:
            results = self._do_run(*run, options, metadata)
            with recorder.guard("Reading a step's trace"):
                stats = tf.compat.v1.RunMetadata.FromString(c_api.TF_GetBuffer(metadata)).step_stats
                self._traces.append(_read(stats.dev_stats))
            return results
        finally:
            c_api.TF_DeleteBuffer(options)
            c_api.TF_DeleteBuffer(metadata)

    def _divide(self) -> None:
        durations, self._undivided = self._undivided, []
        if not self._traces:
            return
        left = sum(durations)
        usual_input = statistics.mean(trace.input for trace in self._traces)
        usual_compute = statistics.mean(trace.compute for trace in self._traces)
        for activity, usual in ((INPUT, usual_input), (COMPUTE, usual_compute)):
            seconds = min(left, usual * len(durations))
            account.move(SESSION, activity, seconds)
            left -= seconds
        account.move(SESSION, self._traces[-1].rest, left)


def _read(devices: Iterable[Any]) -> _Trace:
    inputs: list[tuple[int, int]] = []
    work: list[tuple[int, int]] = []
    exchanges = on_gpu = differentiates = False
    for device in devices:
        if device.device.startswith("/job:ps"):
            exchanges = True
            continue
        if not device.device.startswith("/job:"):
            continue
        on_gpu |= "GPU" in device.device
        for node in device.node_stats:
            match = _TYPE.search(node.timeline_label)
            kind = match.group(1) if match else "_Recv"
            differentiates |= "gradients" in node.node_name
            if _COLLECTIVE.match(kind):
                exchanges = True
            elif not _TRANSFER.match(kind):
                span = node.all_start_micros, node.all_start_micros + node.all_end_rel_micros
                (inputs if _INPUT.match(kind) else work).append(span)
    # A GPU's trace shows only when kernels were launched, and under tensor2tensor's --sync the ps compute.
    rest = COMPUTE if work and not exchanges else EXCHANGE if differentiates and not on_gpu else UNKNOWN
    return _Trace(_covered(inputs + work) - _covered(work), _covered(work), rest)


def _covered(spans: list[tuple[int, int]]) -> float:
    """The seconds in which at least one of `spans`, in microseconds, was open."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total / 1e6
