"""A CNN whose step takes about 10 ms on one core, on random images, for STEPS steps."""

import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers

strategy = tf.distribute.MultiWorkerMirroredStrategy()
global_batch = 32 * strategy.num_replicas_in_sync

random = np.random.default_rng(0)
images = random.random((4 * global_batch, 28, 28, 1), dtype="float32")
labels = random.integers(10, size=len(images))
train = tf.data.Dataset.from_tensor_slices((images, labels)).repeat().batch(global_batch)

with strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
            layers.Dense(10),
        ]
    )
    model.compile(optimizer="adam", loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))

model.fit(train, steps_per_epoch=int(os.environ["STEPS"]), shuffle=False, verbose=2)
