"""A TF1 loop with a ps in the same process. Prints how long its input, its own work and the ps slept."""

import json
import sys
import time

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
cluster = {"ps": sys.argv[1:3], "worker": sys.argv[3:]}
servers = [tf.train.Server(cluster, job, task) for job, task in (("ps", 0), ("ps", 1), ("worker", 0))]
slept = {"input": 0.0, "compute": 0.0, "exchange": 0.0}
steady = False


def delayed(phase, tensor):
    def pause(value):
        started = time.monotonic()
        time.sleep(0.1)
        slept[phase] += (time.monotonic() - started) * steady
        return value

    return tf.reshape(tf.py_func(pause, [tensor], tf.float32), [4, 8])


with tf.device(tf.train.replica_device_setter(cluster=cluster, worker_device="/job:worker/task:0")):
    data = tf.data.Dataset.from_tensors(np.ones((4, 8), "float32")).repeat()
    data = data.map(lambda rows: delayed("input", rows))
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    rows = tf.data.make_one_shot_iterator(data.with_options(options)).get_next()
    rows = delayed("compute", rows)
    with tf.device("/job:ps/task:0"):
        rows = delayed("exchange", rows)
    kernel, table = tf.get_variable("kernel", [8, 2]), tf.get_variable("table", [100, 2])
    loss = tf.reduce_sum(tf.matmul(rows, kernel) * tf.gather(table, [1, 2, 3, 4]))
    update = tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_or_create_global_step())

with tf.train.MonitoredTrainingSession(servers[-1].target) as session:
    for step in range(11):
        steady = step >= 3
        session.run(update)
print(json.dumps(slept))
