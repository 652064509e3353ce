"""A small CNN trained asynchronously under ParameterServerStrategy. Only the coordinator runs this file.

Every step pulls all the weights from the ps and pushes all the gradients back, whatever the batch size.
At BATCH_SIZE=8 that traffic is most of the step; at 128 there is enough work to pay for it.
"""

import os

import numpy as np
import tensorflow as tf

BATCH_SIZE = int(os.environ.get("BATCH_SIZE", "128"))
EXAMPLES_PER_EPOCH = int(os.environ.get("EXAMPLES_PER_EPOCH", "1024"))
EPOCHS = int(os.environ.get("EPOCHS", "4"))

PATTERNS = np.kron(np.random.RandomState(0).rand(10, 4, 4, 3), np.ones((1, 8, 8, 1))).astype("float32")


def noisy_patterns(count):
    """CIFAR-shaped images, each one of ten fixed patterns under noise, and which one."""
    labels = tf.random.uniform([count], maxval=10, dtype=tf.int32)
    return tf.gather(PATTERNS, labels) - 0.5 + tf.random.normal([count, 32, 32, 3], stddev=0.5), labels


def make_dataset(_context):
    dataset = tf.data.Dataset.from_tensor_slices(noisy_patterns(2048))
    return dataset.shuffle(2048).repeat().batch(BATCH_SIZE, drop_remainder=True)


strategy = tf.distribute.ParameterServerStrategy(tf.distribute.cluster_resolver.TFConfigClusterResolver())
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)

with strategy.scope():
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((32, 32, 3)),
            layers.Conv2D(16, 3, strides=2, activation="relu"),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.Flatten(),
            layers.Dense(384, activation="relu"),
            layers.Dense(10),
        ]
    )
    optimizer = tf.keras.optimizers.SGD(0.05)
    optimizer.build(model.trainable_variables)


def replica_step(images, labels):
    with tf.GradientTape() as tape:
        logits = model(images, training=True)
        loss = tf.nn.compute_average_loss(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    return loss


@tf.function
def train_step(batches):
    return strategy.reduce("SUM", strategy.run(replica_step, args=next(batches)), axis=None)


@tf.function
def worker_dataset():
    return strategy.distribute_datasets_from_function(make_dataset)


batches = iter(coordinator.create_per_worker_dataset(worker_dataset))
for epoch in range(1, EPOCHS + 1):
    for _ in range(EXAMPLES_PER_EPOCH // BATCH_SIZE):
        loss = coordinator.schedule(train_step, args=(batches,))
    coordinator.join()
    print(f"epoch {epoch}: loss {loss.fetch():.4f}")

images, labels = noisy_patterns(500)
accuracy = np.mean(np.argmax(model(images), axis=1) == labels.numpy())
print(f"accuracy {accuracy:.3f}")
