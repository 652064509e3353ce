"""Trains in each style that a coordinator can, and writes its own counts.json in the folder given."""

import contextlib
import json
import os
import sys

import tensorflow as tf
import tf_keras

FOLDER = sys.argv[1]

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
workers = resolver.cluster_spec().num_tasks("worker")
strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

with strategy.scope():
    done = tf.Variable(tf.zeros((workers, 2), tf.int64))
    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
    optimizer = tf.keras.optimizers.SGD(0.01)
    optimizer.build(model.trainable_variables)


def count(x):
    """Add one step, and its examples, to the row of the worker that runs it."""
    row = tf.one_hot(
        tf.distribute.coordinator.experimental_get_current_worker_index(), workers, dtype=tf.int64
    )
    done.assign_add(row[:, None] * tf.stack([1, tf.math.count_nonzero(tf.math.is_finite(x[:, 0]))]))


def batches(drop_remainder):
    """20 examples in batches of 8, so that every third batch is short unless it is dropped."""
    x = tf.random.normal((20, 4))
    return tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(8, drop_remainder=drop_remainder).repeat()


def per_worker(drop_remainder):
    make = tf.function(lambda: strategy.distribute_datasets_from_function(lambda _: batches(drop_remainder)))
    return iter(coordinator.create_per_worker_dataset(make))


def replica_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(x) - y))
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    count(x)


@tf.function
def one_step(iterator):
    strategy.run(replica_step, args=next(iterator))


@tf.function
def several_steps(iterator, steps):
    for _ in tf.range(steps):
        one_step(iterator)


@tf.function
def evaluate(iterator):
    return strategy.run(lambda x, y: tf.reduce_mean(model(x) - y), args=next(iterator))


@tf.function
def failing_step(iterator):
    x, y = next(iterator)
    strategy.run(replica_step, args=(tf.debugging.check_numerics(x / 0, "on purpose"), y))


class Counting(tf_keras.Sequential):
    def train_step(self, data):
        count(data[0])
        return super().train_step(data)


whole, ragged = per_worker(drop_remainder=True), per_worker(drop_remainder=False)
for _ in range(10):
    coordinator.schedule(one_step, args=(whole,))
    coordinator.schedule(one_step, args=(ragged,))
    coordinator.schedule(several_steps, args=(ragged, tf.constant(3)))
    coordinator.schedule(evaluate, args=(whole,))
coordinator.join()

iterations = 0
for steps_per_execution in (1, 4):
    with strategy.scope():
        fitted = Counting([tf_keras.Input((4,)), tf_keras.layers.Dense(1)])
        fitted.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    data = tf_keras.utils.experimental.DatasetCreator(lambda _: batches(drop_remainder=False))
    fitted.fit(data, epochs=2, steps_per_epoch=10, validation_data=data, validation_steps=2, verbose=0)
    iterations += int(fitted.optimizer.iterations.numpy())

coordinator.schedule(failing_step, args=(whole,))
with contextlib.suppress(tf.errors.InvalidArgumentError):
    coordinator.join()

with open(os.path.join(FOLDER, "counts.json"), "w") as file:
    json.dump({"workers": done.numpy().tolist(), "fit": iterations}, file)
