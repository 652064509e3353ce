"""tf.distribute's mirrored strategies: their worker groups, and the loops that scripts run on them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from disttrain_trainer.checkpoint.manager import Checkpoints
from disttrain_trainer.checkpoint.shared_files import SharedFiles
from disttrain_trainer.data.seeds import Seeds
from disttrain_trainer.data_parallel.trainer import Trainer
from disttrain_trainer.exchange.independence import IndependenceCheck
from disttrain_trainer.exchange.manager import Exchange
from disttrain_trainer.frameworks import versions
from disttrain_trainer.frameworks.fixes import sigterm
from disttrain_trainer.frameworks.patching import Patch, timed
from disttrain_trainer.frameworks.tf2.internals import send_in_one_piece
from disttrain_trainer.protocol.phases import EXCHANGE
from disttrain_trainer.runtime.group import Transport, WorkerGroup
from disttrain_trainer.runtime.hooks import call_and_end
from disttrain_trainer.runtime.session import current

_session = current()
_trainer, _independence = _session.get(Trainer), _session.get(IndependenceCheck)
_DISTRIBUTE = "tensorflow.python.distribute"


def patches(is_recent: bool) -> list[Patch]:
    collectives = ("_all_reduce", "_all_reduce_per_replica_values", "_batch_all_gather")
    multi_worker = f"{_DISTRIBUTE}.collective_all_reduce_strategy:CollectiveAllReduceExtended"
    return [
        Patch(f"{multi_worker}.__init__", _connect),
        Patch("tensorflow:distribute.Strategy.__init__", _make_strategy, _trainer.membership is not None),
        Patch("tensorflow:distribute.Strategy.run", _run),
        Patch(f"{multi_worker}._update_config_proto", _configure, is_recent),
        *(
            Patch(
                f"{_DISTRIBUTE}.cross_device_ops:CollectiveAllReduce.{name}",
                timed(_session, EXCHANGE),
                is_recent,
            )
            for name in collectives
        ),
    ]


def group_of(strategy: Any) -> WorkerGroup | None:
    """Return the group of a mirrored strategy with several replicas, or that of DataParallel."""
    if _trainer.membership is not None:
        return _trainer.membership.group
    extended = strategy.extended
    if not hasattr(extended, "disttrain_group"):
        is_mirrored = isinstance(
            strategy, (tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy)
        )
        is_served = (
            is_mirrored and extended._num_replicas_in_sync > 1 and versions.TENSORFLOW.has(tf.__version__)
        )
        extended.disttrain_group = _make_group(extended) if is_served else None
    group: WorkerGroup | None = extended.disttrain_group
    return group


def _make_group(extended: Any) -> WorkerGroup:
    devices = list(extended.worker_devices)
    on_gpus = all("GPU" in device.upper() for device in devices)
    if not hasattr(extended, "_host_cross_device_ops"):
        return WorkerGroup(_session.internals, Transport(devices, "nccl" if on_gpus else "ring"))
    launchers = extended._cross_device_ops._launchers
    options = launchers[0]._options
    transport = Transport(
        devices,
        "nccl" if on_gpus and options.implementation.value == "NCCL" else "ring",
        options.timeout_seconds or 0,
        [launcher._get_ordering_token() for launcher in launchers],
        functools.partial(_native_sum, extended),
    )
    return WorkerGroup(_session.internals, transport, extended._id_in_cluster, extended._num_workers)


def _native_sum(extended: Any, gradients: Any) -> Any:
    return extended._replica_ctx_all_reduce(tf.distribute.ReduceOp.SUM, list(gradients))


def _make_strategy(construct: Callable[..., None], strategy: Any, *args: Any, **kwargs: Any) -> None:
    if not type(strategy).__name__.startswith("_Default"):
        _refuse_under_data_parallel(type(strategy).__name__)
    construct(strategy, *args, **kwargs)


def _refuse_under_data_parallel(strategy: str) -> None:
    if _trainer.membership is not None:
        _session.stop(
            f"The script makes a {strategy}, and `strategy: DataParallel` is for scripts that make none. "
            "Remove it from the script, or set the job's strategy to the one that the script uses."
        )


def _connect(construct: Callable[..., None], extended: Any, *args: Any, **kwargs: Any) -> None:
    _refuse_under_data_parallel("MultiWorkerMirroredStrategy")
    construct(extended, *args, **kwargs)
    sigterm.restore_handler()
    _independence.workers_connected()
    if _session.plan.strategy == "Estimator" or not tf.executing_eagerly():
        _independence.workers_exchange()
        return
    _session.get(Exchange).workers_connected()
    if extended._num_workers > 1 and versions.TENSORFLOW.has(tf.__version__):
        _session.group = extended.disttrain_group = group = _make_group(extended)
        _session.get(Seeds).share()
        _session.get(SharedFiles).group_name = group.broadcast(os.urandom(8).hex())
        checkpoints = _session.find(Checkpoints)
        if checkpoints is not None:
            checkpoints.gather = group.gather


def _configure(update: Callable[..., Any], extended: Any, config: Any) -> Any:
    updated = update(extended, config)
    if _session.get(Exchange).settings.method != "native":
        send_in_one_piece(updated)
    return updated


def _run(run: Callable[..., Any], strategy: Any, fn: Any, args: Any = (), *more: Any, **options: Any) -> Any:
    if getattr(strategy.extended, "_num_workers", 1) > 1:
        _independence.workers_exchange()
    if getattr(fn, "disttrain_own", False) is True:
        return run(strategy, fn, args, *more, **options)
    if not _trainer.calls and strategy.extended._num_replicas_in_sync > 1:
        _trainer.replicas.give_back()
    end = _session.hooks.strategy_running(strategy, (args, more[:1], options.get("kwargs")))
    return call_and_end(end, run, strategy, fn, args, *more, **options)
