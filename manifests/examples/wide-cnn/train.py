"""Trains a CNN with a 246,016 x 128 kernel on random images: STEPS steps of BATCH images a replica."""

import hashlib
import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers

STEPS = int(os.environ.get("STEPS", "10"))
BATCH = int(os.environ.get("BATCH", "32"))

strategy = tf.distribute.MultiWorkerMirroredStrategy()
global_batch = BATCH * strategy.num_replicas_in_sync

random = np.random.default_rng(0)
images = random.random((2 * global_batch, 128, 128, 3), dtype="float32")
labels = random.integers(5, size=len(images))
train = tf.data.Dataset.from_tensor_slices((images, labels)).repeat().batch(global_batch)

with strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((128, 128, 3)),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Dropout(0.25),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(5),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.Adam(1e-4),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )

model.fit(train, steps_per_epoch=STEPS, shuffle=False, verbose=2)

checksum = hashlib.sha256()
for weights in model.get_weights():
    checksum.update(weights.tobytes())
print(f"weights checksum: {checksum.hexdigest()[:16]}")
