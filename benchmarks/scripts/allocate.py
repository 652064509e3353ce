"""For benchmarks/tuning.py: runs a block for each input line, and prints seconds and peak MiB."""

import os
import resource
import sys
import time

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def wide_cnn():
    """One step of the wide CNN on one core: few tensors, and large."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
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
    model.compile(keras.optimizers.Adam(1e-4), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    random = np.random.default_rng(0)
    images, labels = random.random((32, 128, 128, 3), dtype="float32"), random.integers(5, size=32)
    return lambda: model.train_on_batch(images, labels)


def many_threads():
    """An input pipeline whose 16 threads keep allocating small tensors: a hard case for one arena."""
    picture = tf.io.encode_jpeg(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype="uint8"))

    def augment(encoded):
        image = tf.image.random_crop(tf.io.decode_jpeg(encoded), (32, 32, 3))
        return tf.image.per_image_standardization(tf.image.random_flip_left_right(image))

    options = tf.data.Options()
    options.threading.private_threadpool_size = 16
    # Reading ahead would do this contender's work during another's turn.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_and_batch_fusion = False
    images = tf.data.Dataset.from_tensors(picture).repeat().map(augment, num_parallel_calls=16)
    batches = iter(images.batch(2048).with_options(options))
    return lambda: next(batches)


block = {"wide-cnn": wide_cnn, "many-threads": many_threads}[sys.argv[1]]()
block()
block()
print("warm", flush=True)
for _ in sys.stdin:
    started = time.perf_counter()
    block()
    print(
        time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True
    )
