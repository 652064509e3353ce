"""One step whose backward pass stands still in the middle, until the last layer has been updated.

A branch beside it comes earlier in the order of buckets, and its gradient only after that wait.
"""

import sys
import time

import keras
import tensorflow as tf

PATIENCE_SECONDS = 30

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    last, beside = (tf.Variable(tf.zeros([512, 512])) for _ in range(2))
    huge = tf.Variable(tf.zeros([512, 16384]))
    optimizer = keras.optimizers.SGD(0.1)


def await_update(gradient):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not last.values[0].numpy().any():
        assert time.monotonic() < deadline, "the last layer's exchange waits for another layer's gradient"
        time.sleep(0.01)
    time.sleep(0.5)
    assert not huge.values[0].numpy().any(), "a huge layer was updated during the backward pass"
    return gradient


@tf.custom_gradient
def held(x):
    return tf.identity(x), lambda dx: tf.reshape(tf.numpy_function(await_update, [dx], dx.dtype), x.shape)


def forward():
    x = tf.random.normal([8, 512])
    return sum(tf.reduce_mean(tf.square(y - 1)) for y in (x @ last, x @ huge, held(x @ beside)))


def step():
    with tf.GradientTape() as tape:
        loss = tf.function(forward)() if sys.argv[1] == "nested" else forward()
    weights = [huge, last, beside]
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


tf.function(lambda: strategy.run(step))()
