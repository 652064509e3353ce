"""The wide-cnn example as Horovod's users write it. COMPRESSION is `none` or `fp16`."""

import os

import horovod.tensorflow.keras as hvd
import keras
import numpy as np
import tensorflow as tf
from keras import layers

BATCH = 32

hvd.init()
random = np.random.default_rng(hvd.rank())
images = random.random((2 * BATCH, 128, 128, 3), dtype="float32")
labels = random.integers(5, size=len(images))
train = tf.data.Dataset.from_tensor_slices((images, labels)).repeat().batch(BATCH)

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
compression = getattr(hvd.Compression, os.environ["COMPRESSION"])
model.compile(
    optimizer=hvd.DistributedOptimizer(keras.optimizers.Adam(1e-4), compression=compression),
    loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
)
model.fit(
    train,
    steps_per_epoch=int(os.environ["STEPS"]),
    callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0)],
    verbose=2,
)
