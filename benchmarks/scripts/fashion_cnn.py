"""The wide CNN's layers on Fashion-MNIST, from Debian's dataset-fashion-mnist, for 3 epochs.

SEED sets weights, order and dropout. Where RESULT names a file, the first worker writes test accuracies to
it.
"""

import gzip
import json
import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers

FOLDER = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
SEED = int(os.environ.get("SEED", "0"))
BATCH, EPOCHS, GOAL, STEPS_BETWEEN_TESTS = 32, 3, 0.88, 128


def load(part):
    with gzip.open(f"{FOLDER}/{part}-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), "uint8", offset=16).reshape(-1, 28, 28, 1)
    with gzip.open(f"{FOLDER}/{part}-labels-idx1-ubyte.gz") as file:
        return images, np.frombuffer(file.read(), "uint8", offset=8).astype("int32")


strategy = tf.distribute.MultiWorkerMirroredStrategy()
worker, workers = strategy.cluster_resolver.task_id or 0, strategy.num_replicas_in_sync
(images, labels), (test_images, test_labels) = load("train"), load("t10k")
steps = EPOCHS * len(images) // (BATCH * workers)


def own_batches(context):
    random = np.random.default_rng(SEED)
    order = np.concatenate([random.permutation(len(images)) for _ in range(EPOCHS)])[worker::workers]
    batches = tf.data.Dataset.from_tensor_slices((images[order], labels[order])).batch(BATCH, True)
    return batches.map(lambda x, y: (tf.cast(x, tf.float32) / 255, y))


keras.utils.set_random_seed(SEED * workers + worker)
with strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Dropout(0.25),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(10),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.Adam(float(os.environ.get("LEARNING_RATE", "1e-3"))),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )


@tf.function
def count_right(x, y):
    def on_replica():
        guesses = tf.argmax(model(tf.cast(x, tf.float32) / 255), 1, tf.int32)
        return tf.reduce_sum(tf.cast(guesses == y, tf.float32))

    return strategy.reduce("SUM", strategy.run(on_replica), axis=None)


def accuracy():
    model.get_weights()  # Under `periodic`, reading the weights averages them.
    parts = (np.split(each[worker::workers], 50) for each in (test_images, test_labels))
    return sum(float(count_right(x, y)) for x, y in zip(*parts)) / len(test_labels)


class TestUntilGoal(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        # A test takes as long as 50 steps, so none is run in the first steps, or once the goal is reached.
        due = batch >= 3 * STEPS_BETWEEN_TESTS and (batch + 1) % STEPS_BETWEEN_TESTS == 0
        if due and max(curve.values(), default=0) < GOAL:
            curve[batch + 1] = accuracy()


curve = {}
result = os.environ.get("RESULT")
model.fit(
    strategy.distribute_datasets_from_function(own_batches),
    steps_per_epoch=steps,
    callbacks=[TestUntilGoal()] if result else [],
    verbose=2,
)
curve[steps] = accuracy()
if result and worker == 0:
    with open(result, "w") as file:
        json.dump(curve, file)
