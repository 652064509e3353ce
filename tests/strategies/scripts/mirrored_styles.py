"""Trains on three logical CPU devices by `fit` and by a loop, and writes its own counts.json."""

import json
import os
import sys

import keras
import tensorflow as tf
import tf_keras

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))

# Four batches of 12 and one of 2, which leaves a device with nothing.
X = tf.random.normal((50, 4))
dataset = tf.data.Dataset.from_tensor_slices((X, X[:, :1])).batch(12)

with strategy.scope():
    taken = tf.Variable(
        0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
    )


def fit(package, steps_per_execution):
    class Counting(package.Sequential):
        def train_step(self, data):
            taken.assign_add(tf.shape(data[0])[0])
            return super().train_step(data)

    with strategy.scope():
        model = Counting([package.Input((4,)), package.layers.Dense(1)])
        model.compile("sgd", "mse", steps_per_execution=steps_per_execution)
    model.fit(dataset, epochs=2, validation_data=dataset, verbose=0)
    return int(model.optimizer.iterations.numpy())


def loop(compiled):
    with strategy.scope():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        optimizer = keras.optimizers.SGD(0.01)

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(x) - y))
        optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights))
        taken.assign_add(tf.shape(x)[0])

    def step(batch):
        strategy.run(replica_step, args=batch)

    step = tf.function(step) if compiled else step
    for batch in strategy.experimental_distribute_dataset(dataset):
        step(batch)
    return int(optimizer.iterations.numpy())


steps = fit(keras, steps_per_execution=2) + fit(tf_keras, steps_per_execution=1)
steps += loop(compiled=True) + loop(compiled=False)
with open(os.path.join(sys.argv[1], "counts.json"), "w") as file:
    json.dump(
        {"devices": strategy.num_replicas_in_sync, "steps": steps, "examples": int(taken.numpy())}, file
    )
