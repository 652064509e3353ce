"""`fit` with Keras's own step: its arguments, optimizers, losses, metrics and callbacks."""

import numpy as np
import tensorflow as tf
from common import (
    BATCH,
    IS_KERAS_3,
    TARGETS,
    WEIGHTS,
    X,
    Y,
    case,
    classifier,
    cross_entropy,
    dataset,
    fitted,
    keras,
    layers,
    network,
    scope,
)


@case
def uneven_shares_with_validation():
    return fitted(classifier(), X[:35], Y[:35], batch_size=7, validation_data=(X[:17], Y[:17], WEIGHTS[:17]))


@case
def validation_split_and_frequency():
    options = {"validation_split": 0.2, "validation_freq": 2, "validation_batch_size": 3}
    return fitted(classifier(), sample_weight=WEIGHTS, epochs=5, initial_epoch=1, **options)


@case
def class_weights_and_weighted_metrics():
    return fitted(
        classifier(weighted_metrics=["sparse_categorical_accuracy"]), class_weight={0: 1, 1: 4, 2: 0}
    )


@case
def regularisers_and_constraints():
    options = {
        "kernel_regularizer": keras.regularizers.L2(0.05),
        "activity_regularizer": keras.regularizers.L1(0.02),
        "kernel_constraint": keras.constraints.MaxNorm(0.8),
    }
    return fitted(classifier(lambda: network(**options)))


@case
def loss_added_by_a_layer():
    class Spread(layers.Layer):
        def call(self, inputs):
            self.add_loss(0.3 * tf.reduce_mean(tf.square(inputs)))
            return inputs

    return fitted(classifier(lambda: network(Spread())))


@case
def loss_that_is_a_sum():
    return fitted(
        classifier(optimizer=lambda: keras.optimizers.SGD(0.05), loss=cross_entropy(reduction="sum"))
    )


@case
def loss_that_is_no_mean_of_examples():
    def root_mean_square(targets, outputs):
        return tf.sqrt(tf.reduce_mean(tf.square(targets - outputs)))

    model = classifier(lambda: network(outputs=2), metrics=list, loss=root_mean_square)
    return fitted(model, X, TARGETS, batch_size=BATCH)


@case
def clipping():
    return [
        fitted(classifier(optimizer=lambda how=how: keras.optimizers.SGD(0.3, **{how: 0.05})))
        for how in ("global_clipnorm", "clipvalue")
    ]


@case
def accumulation():
    model = classifier(
        optimizer=lambda: keras.optimizers.Adam(0.05, gradient_accumulation_steps=4, clipnorm=1)
    )
    return fitted(model), model.optimizer.iterations


@case
def moving_average_and_weight_decay():
    options = {"use_ema": True, "ema_momentum": 0.7, "ema_overwrite_frequency": 5, "weight_decay": 0.1}
    return fitted(classifier(optimizer=lambda: keras.optimizers.AdamW(0.05, **options)), validation_split=0.2)


@case
def legacy_optimizer():
    return fitted(classifier(optimizer=lambda: keras.optimizers.legacy.Adam(0.05, global_clipnorm=0.1)))


@case
def loss_scaling_with_an_overflow_on_one_device():
    scaled = keras.mixed_precision.LossScaleOptimizer
    model = classifier(
        lambda: network(outputs=2), lambda: scaled(keras.optimizers.SGD(0.1)), list, loss="mse"
    )
    targets = TARGETS.copy()
    targets[BATCH - 1] = 1e36
    weights = fitted(model, X, targets, batch_size=BATCH, shuffle=False)["weights"]
    return weights, model.optimizer.dynamic_scale if IS_KERAS_3 else model.optimizer.loss_scale


@case
def learning_rate_schedules():
    decay = keras.optimizers.schedules.ExponentialDecay(0.5, 3, 0.5)
    halve = keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) / 2)
    return fitted(classifier(optimizer=lambda: keras.optimizers.SGD(decay, 0.5))), fitted(
        classifier(), callbacks=[halve]
    )


@case
def metrics_of_every_kind():
    class Rows(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="rows")
            self.rows = self.add_weight(name="rows", shape=(), initializer="zeros")
            self.largest = self.add_weight(name="largest", shape=(), initializer="zeros")

        def update_state(self, targets, outputs, sample_weight=None):
            self.rows.assign(self.rows + tf.cast(tf.shape(outputs)[0], "float32"))
            self.largest.assign(tf.maximum(self.largest, tf.reduce_max(outputs)))

        def result(self):
            return self.rows + self.largest

    def batch_f1(targets, outputs):
        return 2 * tf.reduce_sum(targets * outputs) / (tf.reduce_sum(targets) + tf.reduce_sum(outputs))

    def metrics():
        known = keras.metrics
        return [known.AUC(name="auc"), known.TruePositives(name="hits"), known.R2Score(), Rows(), batch_f1]

    model = classifier(
        lambda: keras.Sequential([keras.Input((6,)), layers.Dense(1, "sigmoid")]),
        metrics=metrics,
        loss="binary_crossentropy",
    )
    labels = (Y[:, None] == 0).astype("float32")
    return fitted(model, X, labels, batch_size=BATCH, validation_data=(X[:9], labels[:9]))


@case
def confusion_matrix():
    metric = keras.metrics.MeanIoU
    return fitted(classifier(metrics=lambda: [metric(3, name="iou", sparse_y_pred=False)]))


@case
def several_inputs_and_outputs():
    with scope():
        inputs = {"left": keras.Input((2,), name="left"), "right": keras.Input((4,), name="right")}
        joined = layers.Concatenate()([inputs["left"], inputs["right"]])
        outputs = {
            "label": layers.Dense(3, name="label")(joined),
            "size": layers.Dense(2, name="size")(joined),
        }
        model = keras.Model(inputs, outputs)
        model.compile(
            keras.optimizers.RMSprop(0.02),
            {"label": cross_entropy(), "size": "mae"},
            loss_weights={"label": 0.3, "size": 2.0},
            metrics={"label": ["acc"], "size": ["mse"]},
        )
    x, weights = {"left": X[:, :2], "right": X[:, 2:]}, {"label": WEIGHTS, "size": WEIGHTS[::-1]}
    result = fitted(model, x, {"label": Y, "size": TARGETS}, sample_weight=weights, batch_size=BATCH)
    return result, model.predict(x, batch_size=BATCH, verbose=0)


@case
def synchronised_batch_normalization():
    return fitted(classifier(lambda: network(layers.BatchNormalization(synchronized=True))), batch_size=6)


@case
def masked_sequences_and_sparse_gradients():
    words = np.random.RandomState(0).randint(1, 9, (41, 5)) * (np.arange(5) <= np.arange(41)[:, None] % 5)

    def make():
        embedding = layers.Embedding(9, 3, mask_zero=True)
        recurrent = layers.GRU(3, return_sequences=True)
        return keras.Sequential([keras.Input((5,), dtype="int32"), embedding, recurrent, layers.Dense(9)])

    return fitted(classifier(make), words, words[:, ::-1], batch_size=BATCH)


@case
def kernels_that_travel_as_factors():
    def make():
        convolution = layers.Conv2D(256, 3, strides=2, padding="same", activation="tanh")
        spread = [layers.Dense(2 * 3 * 128), layers.Reshape((2, 3, 128))]
        return network(*spread, convolution, layers.Flatten(), layers.Dense(512, activation="tanh"))

    found = fitted(classifier(make, lambda: keras.optimizers.SGD(0.1)))
    return {**found, "weights": [weight.ravel()[::101] for weight in found["weights"]]}


@case
def repeated_ids():
    """Some of these optimizers square each row before they add up those of one id."""
    words = np.random.RandomState(0).randint(0, 40, (41, 30)) % np.arange(1, 42)[:, None]

    def make(table_rows):
        embedding = layers.Embedding(table_rows, 3)
        return keras.Sequential(
            [keras.Input((30,), dtype="int32"), embedding, layers.Flatten(), layers.Dense(3)]
        )

    optimizers = keras.optimizers
    settings = [
        (40, lambda: optimizers.SGD(0.3)),
        (4, lambda: optimizers.SGD(0.3, momentum=0.5)),
        (4, lambda: optimizers.Adam(0.01)),
        (40, lambda: optimizers.SGD(0.3, clipnorm=0.01)),
    ]
    return [
        fitted(classifier(lambda rows=rows: make(rows), optimizer), words % rows, Y, batch_size=BATCH)
        for rows, optimizer in settings
    ]


@case
def convolutions_and_attention():
    def make():
        inputs = keras.Input((6,))
        hidden = layers.Conv2D(4, 2, padding="same")(layers.Reshape((3, 2, 1))(inputs))
        hidden = layers.Reshape((3, 4))(layers.MaxPooling2D((1, 2))(hidden))
        hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(2, 2)(hidden, hidden))
        return keras.Model(inputs, layers.Dense(3)(layers.Flatten()(hidden)))

    return fitted(classifier(make, lambda: keras.optimizers.SGD(0.05)))


@case
def several_steps_a_call():
    seen = []
    watch = keras.callbacks.LambdaCallback(on_batch_end=lambda step, logs: seen.append(logs["loss"]))
    model = classifier(steps_per_execution=4)
    result = fitted(model, callbacks=[watch], validation_data=(X, Y))
    return result, seen, model.optimizer.iterations, model.predict(X, batch_size=BATCH, verbose=0)


@case
def compiled_with_xla():
    return fitted(classifier(jit_compile=True))


@case
def run_eagerly():
    return fitted(classifier(run_eagerly=True), validation_split=0.2)


@case
def built_by_fit():
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(3, kernel_initializer=keras.initializers.GlorotUniform(seed=1))

        def call(self, inputs, training=False):
            return self.dense(inputs) * (2 if training else 1)

    return fitted(classifier(Subclassed), validation_data=(X, Y))


@case
def fine_tuning():
    """Compiled again outside the scope, with a layer frozen, and then with nothing left to train."""
    model, results = classifier(), []
    for frozen in (model.layers[1], model):
        results.append(fitted(model, epochs=1))
        frozen.trainable = False
        model.compile(keras.optimizers.Adam(0.05), cross_entropy())
    return results, model.evaluate(X, Y, verbose=0)


@case
def callbacks_see_each_step_and_change_the_model():
    seen = []

    class Meddling(keras.callbacks.Callback):
        def on_train_batch_begin(self, step, logs=None):
            self.model.set_weights([0.9 * weight for weight in self.model.get_weights()])

        def on_train_batch_end(self, step, logs=None):
            seen.append([step, logs["loss"], logs["acc"]])

        def on_test_batch_end(self, step, logs=None):
            seen.append([step, logs["loss"]])

        def on_epoch_end(self, epoch, logs=None):
            seen.append([self.params["steps"], self.model.predict(X[:3], verbose=0)])

    return fitted(classifier(), callbacks=[Meddling()], validation_split=0.3), seen


@case
def early_stopping():
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=0.05),
        keras.callbacks.EarlyStopping(patience=2, min_delta=0.05, restore_best_weights=True),
    ]
    return fitted(classifier(), epochs=30, validation_data=(X[:9], 2 - Y[:9]), callbacks=callbacks)


@case
def more_steps_than_data():
    return fitted(classifier(), dataset().batch(BATCH), steps_per_epoch=4, epochs=4)
