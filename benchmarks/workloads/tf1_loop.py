"""A TF1 loop in a MonitoredTrainingSession, as Estimator runs one. The probe fetches each batch's targets."""

import tensorflow.compat.v1 as tf

from benchmarks.workloads import perceptron

tf.disable_eager_execution()

inputs, targets = tf.data.make_one_shot_iterator(perceptron.batches()).get_next()
hidden = inputs
for _ in range(2):
    hidden = tf.layers.dense(hidden, perceptron.WIDTH, activation=tf.nn.relu)
loss = tf.reduce_mean(tf.square(tf.layers.dense(hidden, 1) - targets))
update = tf.train.GradientDescentOptimizer(1e-3).minimize(loss, tf.train.get_or_create_global_step())
session = tf.train.MonitoredTrainingSession()


def prepare():
    return lambda: session.run([update, loss])
