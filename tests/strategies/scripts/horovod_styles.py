"""Trains in each style that Horovod supports, and leaves what it saw in rank-N.json, in the folder given."""

import hashlib
import json
import os
import sys

import horovod.tensorflow as hvd
import horovod.tensorflow.keras as hvd_keras
import numpy as np
import tensorflow as tf

BATCH = 8

hvd.init()
random = np.random.RandomState(hvd.rank())
X = random.normal(size=(6 * BATCH, 4)).astype("float32")
Y = X.sum(axis=1, keepdims=True)
dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(BATCH)


def outcome(steps, weights, graph):
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(node for each in definition.library.function for node in each.node_def)]
    wire = {tf.as_dtype(node.attr["T"].type).name for node in nodes if node.op == "HorovodAllreduce"}
    digest = hashlib.sha256(b"".join(each.tobytes() for each in weights)).hexdigest()
    return {"steps": int(steps), "weights": digest, "wire": sorted(wire)}


def make_model():
    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(1)])
    hvd.broadcast_variables(model.variables, root_rank=0)
    return model


def tape(compiled, **options):
    model, optimizer = make_model(), tf.keras.optimizers.SGD(0.1)

    def step(x, y):
        with tf.GradientTape() as local:
            loss = tf.reduce_mean(tf.square(model(x) - y))
        shared = hvd.DistributedGradientTape(local, **options)
        gradients = shared.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        return None if compiled else shared

    step = tf.function(step) if compiled else step
    for x, y in dataset:
        last_tape = step(x, y)
    if compiled:
        graph = step.get_concrete_function(x, y).graph
    else:
        graph = last_tape._allreduce_grads.get_concrete_function(model.trainable_variables).graph
    return outcome(optimizer.iterations, model.get_weights(), graph)


def fit(optimizer, **options):
    model = make_model()
    model.compile(hvd_keras.DistributedOptimizer(optimizer, **options), "mse")
    model.fit(dataset, epochs=2, verbose=0)
    model.evaluate(dataset, verbose=0)
    graph = model.train_tf_function.get_concrete_function(iter(dataset)).graph
    return outcome(model.optimizer.iterations, model.get_weights(), graph)


def session():
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x, y = v1.placeholder("float32", (None, 4)), v1.placeholder("float32", (None, 1))
        kernel = v1.get_variable("kernel", (4, 1))
        global_step = v1.train.get_or_create_global_step()
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.1))
        train = optimizer.minimize(tf.reduce_mean(tf.square(x @ kernel - y)), global_step)
        with v1.train.MonitoredTrainingSession(hooks=[hvd.BroadcastGlobalVariablesHook(0)]) as monitored:
            for _ in range(5):
                monitored.run(train, {x: X[:BATCH], y: Y[:BATCH]})
            steps, weights = monitored.run([global_step, [kernel]])
    return outcome(steps, weights, graph)


class Float64(hvd.Compression.none):
    compress = staticmethod(lambda tensor: (tf.cast(tensor, tf.float64), tensor.dtype))
    decompress = staticmethod(tf.cast)


seen = {
    "place": [hvd.rank(), hvd.size(), hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()],
    "styles": {
        "own compression": tape(compiled=True, compression=Float64),
        "eager tape": tape(compiled=False),
        "compiled tape": tape(compiled=True),
        "fit": fit(tf.keras.optimizers.SGD(0.1)),
        "accumulating fit": fit(tf.keras.optimizers.legacy.SGD(0.1), backward_passes_per_step=2),
        "session": session(),
    },
}
with open(os.path.join(sys.argv[1], f"rank-{hvd.rank()}.json"), "w") as file:
    json.dump(seen, file)
print(f"rank {hvd.rank()} is done")
