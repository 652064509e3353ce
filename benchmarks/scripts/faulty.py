"""Trains a model with the faults that TRIAL names. Nothing tells DistTrain which they are.

The file `idle` tells the benchmark that this run needs no more CPU.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

TRIAL = json.loads(os.environ["TRIAL"])
FAULTS, BATCH, STEPS = TRIAL["faults"], TRIAL["batch"], TRIAL["steps"]
INDEX = json.loads(os.environ.get("TF_CONFIG", "{}")).get("task", {}).get("index", 0)
LAST = TRIAL["workers"] - 1 == INDEX
EMBEDDING_ROWS, EMBEDDING_WIDTH = 500, 32

if TRIAL["devices"] == 1 and not TRIAL["servers"]:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[INDEX]])
if "threads" in FAULTS:
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(FAULTS["threads"])

# Threads inherit the core, so it is chosen before TensorFlow starts any.
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

if TRIAL["servers"]:
    import tf_keras as keras
else:
    import keras
layers = keras.layers


def convolutional():
    return (32, 32, 3), [
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
    ]


def temporal():
    return (128, 32), [
        layers.Conv1D(64, 5, activation="relu"),
        layers.LayerNormalization(),
        layers.Conv1D(96, 3, activation="relu"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(768, activation="relu"),
        layers.Dense(512, activation="relu"),
    ]


def mixer():
    """Dense layers along each axis of a grid of patches in turn."""
    return (64, 48), [
        layers.Dense(128, activation="gelu"),
        layers.Permute((2, 1)),
        layers.Dense(64, activation="relu"),
        layers.Permute((2, 1)),
        layers.Dense(24, activation="relu"),
        layers.Flatten(),
        layers.Dense(256, activation="relu"),
    ]


class Lookups(layers.Layer):
    """Adds the mean of many embedding rows, whose gradient has a row for each lookup."""

    def build(self, shape):
        self.table = self.add_weight(name="table", shape=(EMBEDDING_ROWS, EMBEDDING_WIDTH))

    def call(self, hidden):
        ids = tf.random.uniform([FAULTS["lookups"]], maxval=EMBEDDING_ROWS, dtype=tf.int32)
        return hidden + tf.reduce_mean(tf.gather(self.table.value, ids))


def make_strategy():
    if TRIAL["servers"]:
        return tf.distribute.ParameterServerStrategy(tf.distribute.cluster_resolver.TFConfigClusterResolver())
    if TRIAL["devices"] == 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    logical = [tf.config.LogicalDeviceConfiguration()] * TRIAL["devices"]
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    return tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))


strategy = make_strategy()
with strategy.scope():
    shape, body = globals()[TRIAL["model"]]()
    model = keras.Sequential(
        [keras.Input(shape), *body, *[Lookups()] * ("lookups" in FAULTS), layers.Dense(10)]
    )
    optimizer = keras.optimizers.Adam(1e-4)
    optimizer.build(model.trainable_variables)


def read_slowly(labels):
    time.sleep(FAULTS["input"])
    return labels


def batches(context=None):
    random = np.random.default_rng(0 if "same_seed" in FAULTS else INDEX)
    count = 4 * BATCH
    data = (random.random((count, *shape), dtype="float32"), random.integers(10, size=count))
    dataset = tf.data.Dataset.from_tensor_slices(data).batch(BATCH, drop_remainder=True).cache().repeat()
    if "input" in FAULTS:
        dataset = dataset.map(
            lambda x, y: (x, tf.ensure_shape(tf.numpy_function(read_slowly, [y], y.dtype), y.shape))
        )
        # Nothing may read ahead, so that a step waits for exactly as long as was asked.
        options = tf.data.Options()
        options.experimental_optimization.inject_prefetch = False
        dataset = dataset.with_options(options)
    return dataset


def distributed_batches():
    options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=0 if "input" in FAULTS else 1)
    return strategy.distribute_datasets_from_function(batches, options)


def replica_step(features, labels):
    with tf.GradientTape() as tape:
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(features, training=True))
        loss = tf.nn.compute_average_loss(losses)
    gradients = tape.gradient(loss, model.trainable_variables)
    if "densify" in FAULTS:
        gradients = [tf.convert_to_tensor(each) for each in gradients]
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return loss


if "checkpoint" in FAULTS:
    checkpoint = tf.train.Checkpoint(state=tf.Variable(tf.ones([FAULTS["checkpoint"] * 250_000])))


def after_step(step, logs=None):
    if step == 0 and LAST and "neighbour" in FAULTS:
        spin = f"import os\nos.nice({FAULTS['neighbour']})\nwhile os.getppid() == {os.getpid()}: pass"
        subprocess.Popen([sys.executable, "-c", spin])
    if "callback" in FAULTS:
        time.sleep(FAULTS["callback"])
    if "lone_callback" in FAULTS and LAST:
        time.sleep(FAULTS["lone_callback"])
    if "checkpoint" in FAULTS and step % FAULTS.get("checkpoint_every", 5) == 4:
        checkpoint.write(f"checkpoint-{INDEX}")
    if step == FAULTS.get("hang") and LAST:
        Path("idle").touch()
        time.sleep(3600)


def fit():
    with strategy.scope():
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer=optimizer, loss=loss, run_eagerly="eager" in FAULTS)
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=after_step)
    model.fit(distributed_batches(), steps_per_epoch=STEPS, callbacks=[callback], shuffle=False, verbose=0)


def loop():
    def train_step(batch, version):
        return strategy.run(replica_step, args=batch)

    if "eager" not in FAULTS:
        train_step = tf.function(train_step)
    if "short_shard" in FAULTS:
        source = batches().take(STEPS - FAULTS["short_shard"] * LAST)
    else:
        source = distributed_batches()
    for step, batch in enumerate(source):
        train_step(batch, step // FAULTS.get("retrace", STEPS))
        after_step(step)
        if step + 1 == STEPS:
            break
    Path("idle").touch()


def coordinate():
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    source = coordinator.create_per_worker_dataset(
        tf.function(lambda: strategy.distribute_datasets_from_function(batches))
    )
    train_step, iterator = tf.function(lambda each: strategy.run(replica_step, args=next(each))), iter(source)
    for _ in range(STEPS):
        coordinator.schedule(train_step, args=(iterator,))
    coordinator.join()


{"fit": fit, "loop": loop, "coordinator": coordinate}[TRIAL["style"]]()
