"""One step whose backward pass stands still at the first layer until the last layer's factors have left."""

import sys
import time

import keras
import tensorflow as tf

from disttrain_trainer import exchange

PATIENCE_SECONDS = 30
FACTOR_BYTES = 2 * 8 * 512 * 4

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    first = tf.Variable(tf.ones([512]))
    last = tf.Variable(tf.zeros([512, 512]))
    optimizer = keras.optimizers.SGD(0.1)


def await_sending(gradient):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while exchange.statistics()["bytes"] < FACTOR_BYTES:
        assert time.monotonic() < deadline, "the last layer's exchange waits for the first layer's gradient"
        time.sleep(0.01)
    time.sleep(0.5)
    assert not last.values[0].numpy().any(), "the last layer was updated during the backward pass"
    return gradient


@tf.custom_gradient
def held(x):
    return tf.identity(x), lambda dx: tf.reshape(tf.numpy_function(await_sending, [dx], dx.dtype), x.shape)


def forward():
    return tf.reduce_mean(tf.square(held(tf.random.normal([8, 512]) * first) @ last - 1))


def step():
    with tf.GradientTape() as tape:
        loss = tf.function(forward)() if sys.argv[1] == "nested" else forward()
    optimizer.apply_gradients(zip(tape.gradient(loss, [first, last]), [first, last], strict=True))


tf.function(lambda: strategy.run(step))()
