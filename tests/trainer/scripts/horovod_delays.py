"""Horovod's tape loop, eager and then compiled, in which rank 1 is late. It prints how late in all."""

import time

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

hvd.init()
model = tf.keras.Sequential([tf.keras.layers.Dense(8, input_shape=(4,)), tf.keras.layers.Dense(1)])
optimizer = tf.keras.optimizers.SGD(0.01)


def train(rows):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(rows) ** 2)
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))


rows = tf.constant(np.random.default_rng(hvd.rank()).random((2, 4), dtype="float32"))
compiled = tf.function(train)
for step in (train, compiled, train):
    step(rows)
late = 0
for step in (train, compiled) * 4:
    started = time.monotonic()
    time.sleep(0.3 * hvd.rank())
    late += time.monotonic() - started
    step(rows)
if hvd.rank():
    print(late)
