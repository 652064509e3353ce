"""MultiWorkerMirrored steps that wait in place of computing, then all-reduce a gradient for real.

Usage: waiting_steps.py STEPS WAIT_SECONDS:GRADIENT_BYTES... Prints each case's step durations as JSON.
"""

import json
import sys
import time

import tensorflow as tf

WARM_UP_STEPS = 3

strategy = tf.distribute.MultiWorkerMirroredStrategy()


def durations(steps, wait_seconds, gradient_bytes):
    with strategy.scope():
        weights = tf.Variable(tf.zeros(gradient_bytes // 4))

    def compute():
        time.sleep(wait_seconds)
        return 1.0

    def replica_step():
        gradient = weights + tf.cast(tf.reshape(tf.numpy_function(compute, [], tf.float64), []), tf.float32)
        return tf.reduce_max(tf.distribute.get_replica_context().all_reduce("mean", gradient))

    step = tf.function(lambda: strategy.run(replica_step))
    for number in range(WARM_UP_STEPS + steps):
        started = time.perf_counter()
        step().numpy()
        if number >= WARM_UP_STEPS:
            yield time.perf_counter() - started


cases = [each.split(":") for each in sys.argv[2:]]
print(
    json.dumps([list(durations(int(sys.argv[1]), float(wait), int(size))) for wait, size in cases]),
    flush=True,
)
# A worker that left now could take the last collective's data with it.
sys.stdin.read()
