"""One step whose backward pass stands still at the first layer until the last layer has been updated."""

import time

import keras
import tensorflow as tf

PATIENCE_SECONDS = 30

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    first = tf.Variable(tf.ones([512]))
    last = tf.Variable(tf.zeros([512, 512]))
    optimizer = keras.optimizers.SGD(0.1)


def await_update(gradient):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not last.values[0].numpy().any():
        assert time.monotonic() < deadline, "the last layer's exchange waits for the first layer's gradient"
        time.sleep(0.01)
    return gradient


@tf.custom_gradient
def held(x):
    return tf.identity(x), lambda dx: tf.reshape(tf.numpy_function(await_update, [dx], dx.dtype), x.shape)


def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(held(tf.random.normal([8, 512]) * first) @ last - 1))
    optimizer.apply_gradients(zip(tape.gradient(loss, [first, last]), [first, last], strict=True))


tf.function(lambda: strategy.run(step))()
