"""Prints what Keras 3 computes under MultiWorkerMirroredStrategy, beside what it computes in one process."""

import json

import keras
import numpy as np
import tensorflow as tf

from disttrain_trainer import recorder

strategy = tf.distribute.MultiWorkerMirroredStrategy()
random = np.random.default_rng(0)
X, Y = random.random((36, 4), dtype="float32"), random.random((36, 1), dtype="float32")


def new_model(**options):
    # No Input layer, so `fit` has to build it.
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae"], **options)
    return model


def results(model):
    train = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
    history = model.fit(train, epochs=2, shuffle=False, validation_data=(X[:20], Y[:20]), verbose=0).history
    return {
        **history,
        "evaluate": model.evaluate(X, Y, batch_size=8, verbose=0),
        "predict": model.predict(X[:35], batch_size=8, verbose=0).ravel().tolist(),
        "weights": np.concatenate([weights.ravel() for weights in model.get_weights()]).tolist(),
    }


with strategy.scope():
    model, several = new_model(), new_model(steps_per_execution=2)
together = results(model)

# The last batch has one example, so the second worker's part of it is empty.
several.fit(X[:33], Y[:33], batch_size=8, verbose=0)
assert np.isfinite(several.get_weights()[0]).all()


def replica_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((model(x) - y) ** 2) / 8
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)


@tf.function
def epoch(batches):
    for batch in batches:
        strategy.run(replica_step, args=batch)


epoch(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X[:33], Y[:33])).batch(8)))

with recorder.covering:  # Keeps the reference out of the counts.
    alone = results(new_model())
print(json.dumps({"together": together, "alone": alone}))
