"""A small CNN on MNIST-shaped images, trained by Horovod's DistributedGradientTape.

STEP=eager runs the step op by op: no gradient is sent until the whole backward pass has ended.
STEP=compiled puts one tf.function around the whole step, so that sending overlaps it.
"""

import os

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

COMPILED = {"eager": False, "compiled": True}[os.environ.get("STEP", "compiled")]
STEPS = int(os.environ.get("STEPS", "200"))
BATCH_SIZE = int(os.environ.get("BATCH_SIZE", "32"))


def noisy_glyphs(count, seed):
    """Ten fixed 28x28 patterns under heavy noise, and which one each image shows."""
    glyphs = np.kron(np.random.RandomState(0).rand(10, 7, 7) > 0.6, np.ones((4, 4)))
    random = np.random.RandomState(seed)
    labels = random.randint(10, size=count)
    images = glyphs[labels] + random.normal(size=(count, 28, 28))
    return images[..., None].astype("float32"), labels


hvd.init()
gpus = tf.config.list_physical_devices("GPU")
if gpus:
    tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")

dataset = tf.data.Dataset.from_tensor_slices(noisy_glyphs(4096, seed=1 + hvd.rank()))
dataset = dataset.shuffle(4096).repeat().batch(BATCH_SIZE, drop_remainder=True)

layers = tf.keras.layers
model = tf.keras.Sequential(
    [
        tf.keras.Input((28, 28, 1)),
        layers.Conv2D(16, 3, strides=2, activation="relu"),
        layers.Conv2D(32, 3, strides=2, activation="relu"),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dense(10),
    ]
)
optimizer = tf.keras.optimizers.Adam(1e-3)
cross_entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
hvd.broadcast_variables(model.variables, root_rank=0)


def train_step(images, labels):
    with tf.GradientTape() as tape:
        loss = cross_entropy(labels, model(images, training=True))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables))
    return loss


if COMPILED:
    train_step = tf.function(train_step)

for step, (images, labels) in enumerate(dataset.take(STEPS), start=1):
    loss = train_step(images, labels)
    if step % 50 == 0 and hvd.rank() == 0:
        print(f"step {step}: loss {float(loss):.4f}")

if hvd.rank() == 0:
    images, labels = noisy_glyphs(1000, seed=0)
    accuracy = np.mean(np.argmax(model(images), axis=1) == labels)
    print(f"{int(optimizer.iterations)} steps on {hvd.size()} ranks, accuracy {accuracy:.3f}")
