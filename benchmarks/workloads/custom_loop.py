"""The usual custom loop: a compiled step around `strategy.run`, called with each batch."""

import keras
import tensorflow as tf

from benchmarks.workloads import perceptron

strategy = tf.distribute.get_strategy()
model = perceptron.model(keras)
optimizer = keras.optimizers.SGD(1e-3)
batches = iter(perceptron.batches())


def replica_step(inputs, targets):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(inputs, training=True) - targets))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


def prepare():
    train = tf.function(lambda batch: strategy.run(replica_step, args=batch))
    return lambda: train(next(batches))
