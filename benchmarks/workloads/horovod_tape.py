"""Horovod's tape loop in one tf.function, as a single rank: probes cost each rank the same."""

import horovod.tensorflow as hvd
import keras
import tensorflow as tf

from benchmarks.workloads import perceptron

hvd.init()
model = perceptron.model(keras)
optimizer = keras.optimizers.SGD(1e-3)
batches = iter(perceptron.batches())


def train(inputs, targets):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(inputs, training=True) - targets))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return loss


def prepare():
    compiled = tf.function(train)
    return lambda: compiled(*next(batches))
