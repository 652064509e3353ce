"""The command of a ParameterServer worker or ps that has none of its own.

It runs whatever the coordinator sends to the task that TF_CONFIG names, until a signal ends it.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import NamedTuple

_SERVING_TYPES = ("worker", "ps")


class Task(NamedTuple):
    cluster: dict[str, list[str]]
    type: str
    number: int
    protocol: str


def read_task(tf_config: str | None) -> Task:
    """Return the task that `tf_config` asks to be served, or raise ValueError with the cure."""
    if not tf_config:
        raise ValueError("TF_CONFIG is not set. Start this command from a job with strategy ParameterServer.")
    try:
        config = json.loads(tf_config)
        cluster, kind, number = config["cluster"], config["task"]["type"], int(config["task"]["index"])
        listed = len(cluster.get(kind, ()))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError("TF_CONFIG must be a JSON object with cluster, task.type and task.index.") from None
    if kind not in _SERVING_TYPES:
        raise ValueError(
            f"TF_CONFIG task.type is {kind!r}, but only a worker or a ps serves. "
            "Give this role the training script as its command."
        )
    if not 0 <= number < listed:
        raise ValueError(f"TF_CONFIG task.index is {number}, but cluster.{kind} lists {listed} addresses.")
    return Task(cluster, kind, number, config.get("rpc_layer", "grpc"))


def main() -> None:
    try:
        task = read_task(os.environ.get("TF_CONFIG"))
    except ValueError as error:
        print(f"disttrain: {error}", file=sys.stderr)
        sys.exit(2)
    # Python's own handler would wait for join(), which never returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        import tensorflow as tf
    except ImportError as error:
        sys.exit(f"disttrain: {sys.executable} cannot serve: {error}. Give every role the chief's image.")
    server = tf.distribute.Server(
        tf.train.ClusterSpec(task.cluster), job_name=task.type, task_index=task.number, protocol=task.protocol
    )
    print(f"disttrain: serving as {task.type} {task.number}", file=sys.stderr, flush=True)
    server.join()


if __name__ == "__main__":
    main()
