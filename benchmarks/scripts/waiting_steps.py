"""MultiWorkerMirrored steps that wait in place of computing, and send real gradients by `exact`.

Usage: waiting_steps.py STEPS LAYERS WAIT_SECONDS:GRADIENT_BYTES... A third of the wait is the forward pass;
the rest is shared among the layers' gradients. Prints each case's step durations and bytes as JSON.
"""

import json
import sys
import time
from pathlib import Path

import keras
import tensorflow as tf

from disttrain_trainer import exchange

WARM_UP_STEPS = 3
STEPS, LAYERS = map(int, sys.argv[1:3])

exchange.use("exact")
strategy = tf.distribute.MultiWorkerMirroredStrategy()


def wait(seconds, after):
    return tf.reshape(tf.numpy_function(lambda value: time.sleep(seconds) or value, [after], after.dtype), [])


def sent():
    """The bytes that the exchange has counted, and those that have left the network interface."""
    (interface,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if "eth0:" in line)
    return [exchange.statistics()["bytes"] or 0, int(interface.partition(":")[2].split()[8])]


def measure(wait_seconds, gradient_bytes):
    with strategy.scope():
        layers = [tf.Variable(tf.zeros(gradient_bytes // 4 // LAYERS)) for _ in range(LAYERS)]
        optimizer = keras.optimizers.SGD()

    def replica_step():
        slope, pairs = wait(wait_seconds / 3, tf.ones([])), []
        for weights in reversed(layers):
            slope = wait(2 * wait_seconds / 3 / LAYERS, slope)
            pairs.insert(0, (tf.fill(weights.shape, slope), weights))
        optimizer.apply_gradients(pairs)

    step, durations = tf.function(lambda: strategy.run(replica_step), autograph=False), []
    for _ in range(WARM_UP_STEPS):
        step()
    before = sent()
    for _ in range(STEPS):
        started = time.perf_counter()
        step()
        durations.append(time.perf_counter() - started)
    counted, left = ((now - earlier) / STEPS for now, earlier in zip(sent(), before, strict=True))
    return {"seconds": durations, "counted": counted, "left": left}


cases = [each.split(":") for each in sys.argv[3:]]
print(json.dumps([measure(float(seconds), int(size)) for seconds, size in cases]), flush=True)
# A worker that left now could take the last collective's data with it.
sys.stdin.read()
