"""Learns scikit-learn's 8x8 digits with Keras `fit`: 1,500 images in batches of 64, 24 steps an epoch."""

import hashlib
import os

import keras
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = int(os.environ.get("EPOCHS", "10"))

strategy = tf.distribute.MultiWorkerMirroredStrategy()

images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(
    (images / 16).astype("float32"), labels, train_size=1500, random_state=0
)
# Each worker takes its part of every batch, so all must shuffle alike.
train = tf.data.Dataset.from_tensor_slices((train_images, train_labels)).shuffle(1500, seed=0).batch(64)

with strategy.scope():
    model = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(128, activation="relu"), keras.layers.Dense(10)]
    )
    model.compile(
        optimizer=keras.optimizers.Adam(0.01),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )

model.fit(train, epochs=EPOCHS, shuffle=False, verbose=2)
_, accuracy = model.evaluate(test_images, test_labels, batch_size=64, verbose=0)

checksum = hashlib.sha256(b"".join(weights.tobytes() for weights in model.get_weights()))
print(f"weights checksum: {checksum.hexdigest()[:16]}")
print(f"test accuracy: {accuracy:.4f}")
