"""One step whose backward pass stands still in the middle, until the optimizer has the last layer's sum.

A branch beside it comes earlier in the order of buckets, and its gradient only after that wait.
"""

import sys
import time

import keras
import tensorflow as tf

PATIENCE_SECONDS = 30

strategy = tf.distribute.MultiWorkerMirroredStrategy()
arrived = {columns: tf.Variable(0.0) for columns in (512, 16384)}


class Noting(keras.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        arrived[variable.shape[1]].assign(tf.norm(gradient))


with strategy.scope():
    last, beside = (tf.Variable(tf.zeros([512, 512])) for _ in range(2))
    huge = tf.Variable(tf.zeros([512, 16384]))
    optimizer = Noting()


def await_update(gradient):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not arrived[512].numpy():
        assert time.monotonic() < deadline, "the last layer's exchange waits for another layer's gradient"
        time.sleep(0.01)
    time.sleep(0.5)
    assert not arrived[16384].numpy(), "a huge layer was updated during the backward pass"
    return gradient


@tf.custom_gradient
def held(x):
    return tf.identity(x), lambda dx: tf.reshape(
        tf.numpy_function(await_update, [dx], dx.dtype, stateful=False), x.shape
    )


def forward():
    x = tf.random.normal([8, 512])
    return sum(tf.reduce_mean(tf.square(y - 1)) for y in (x @ last, x @ huge, held(x @ beside)))


def step():
    with tf.GradientTape() as tape:
        loss = tf.function(forward)() if sys.argv[1] == "nested" else forward()
    weights = [huge, last, beside]
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


tf.function(lambda: strategy.run(step))()
