"""Trains MODEL on random data through Keras's `fit`: alone, under MultiWorkerMirrored, or under Horovod."""

import contextlib
import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers

random = np.random.default_rng(0)


def images(count, side, classes):
    return random.random((count, side, side, 3), dtype="float32"), random.integers(classes, size=count)


def resnet50():
    model = keras.applications.ResNet50(
        weights=None, input_shape=(64, 64, 3), classes=100, classifier_activation=None
    )
    return model, keras.optimizers.SGD(1e-3, momentum=0.9), 16, lambda count: images(count, 64, 100)


def transformer():
    words, length, width = 8000, 32, 384
    tokens = keras.Input((length,), dtype="int32")
    x = layers.Embedding(words, width)(tokens)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(6, width // 6)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, "relu")(x)))
    model = keras.Model(tokens, layers.Dense(words)(x))
    return (
        model,
        keras.optimizers.Adam(1e-4),
        8,
        lambda count: tuple(random.integers(words, size=(2, count, length))),
    )


def wide_cnn():
    convolutions = [layers.Conv2D(filters, 3, activation="relu") for filters in (32, 64)]
    head = [
        layers.Dropout(0.25),
        layers.Flatten(),
        layers.Dense(128, "relu"),
        layers.Dropout(0.5),
        layers.Dense(5),
    ]
    model = keras.Sequential([keras.Input((128, 128, 3)), *convolutions, layers.MaxPooling2D(2), *head])
    return model, keras.optimizers.Adam(1e-4), 128, lambda count: images(count, 128, 5)


def language_model():
    """Chosen after the exchange had been tuned on the others."""
    words, length = 10_000, 35
    recurrent = [layers.LSTM(650, return_sequences=True) for _ in range(2)]
    embedding = [keras.Input((length,), dtype="int32"), layers.Embedding(words, 650)]
    model = keras.Sequential([*embedding, *recurrent, layers.Dense(words)])
    return (
        model,
        keras.optimizers.SGD(1.0, global_clipnorm=5),
        20,
        lambda count: tuple(random.integers(words, size=(2, count, length))),
    )


def perceptron(depth):
    model = keras.Sequential([keras.Input((32,)), *(layers.Dense(32, "tanh") for _ in range(depth))])
    return (
        model,
        keras.optimizers.SGD(1e-3),
        32,
        lambda count: (random.random((count, 32), "float32"), np.zeros(count)),
    )


MODELS = {
    "resnet50": resnet50,
    "transformer": transformer,
    "wide_cnn": wide_cnn,
    "lstm": language_model,
    "tiny": lambda: perceptron(2),
    "many_tensors": lambda: perceptron(500),
}

strategy = tf.distribute.MultiWorkerMirroredStrategy() if "TF_CONFIG" in os.environ else None
with strategy.scope() if strategy else contextlib.nullcontext():
    model, optimizer, batch, draw = MODELS[os.environ["MODEL"]]()
    callbacks = []
    if "HOROVOD_RANK" in os.environ:
        import horovod.tensorflow.keras as hvd

        hvd.init()
        optimizer = hvd.DistributedOptimizer(optimizer)
        callbacks.append(hvd.callbacks.BroadcastGlobalVariablesCallback(0))
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))

batch *= strategy.num_replicas_in_sync if strategy else 1
train = tf.data.Dataset.from_tensor_slices(draw(batch)).repeat().batch(batch)
model.fit(train, steps_per_epoch=int(os.environ["STEPS"]), callbacks=callbacks, verbose=0)
