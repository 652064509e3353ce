"""One wide layer on random data: 64 MiB of gradients and little else, so a step's time is the network's."""

import os

import horovod.tensorflow as hvd
import tensorflow as tf

STEPS = int(os.environ.get("STEPS", "100"))
WIDTH = 4096

hvd.init()
gpus = tf.config.list_physical_devices("GPU")
if gpus:
    tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")

layer = tf.keras.layers.Dense(WIDTH)
layer.build((None, WIDTH))
optimizer = tf.keras.optimizers.SGD(0.01)
hvd.broadcast_variables(layer.variables, root_rank=0)


@tf.function
def train_step(inputs):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(layer(inputs) - inputs))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, layer.trainable_variables)
    optimizer.apply_gradients(zip(gradients, layer.trainable_variables))


for batch in tf.data.Dataset.from_tensors(tf.random.normal((8, WIDTH))).repeat(STEPS):
    train_step(batch)
print(f"{STEPS} steps on {hvd.size()} ranks, weights sum to {float(tf.reduce_sum(layer.kernel)):.6f}")
