"""A sequence reader trained with a CTC loss under MirroredStrategy, on GPUs or else on logical CPU devices.

BATCHES=whole calls strategy.run from eager code and hands every replica the whole global batch, so each
device repeats the others' work. BATCHES=split gives each replica its share, inside one tf.function.
"""

import os

import numpy as np
import tensorflow as tf

SPLIT = {"whole": False, "split": True}[os.environ.get("BATCHES", "split")]
STEPS = int(os.environ.get("STEPS", "100"))
CPU_DEVICES = int(os.environ.get("CPU_DEVICES", "3"))
BATCH_PER_REPLICA = 16
SYMBOLS, LABEL_LENGTH, FRAMES_PER_SYMBOL, FEATURES = 10, 10, 6, 16
FRAMES = LABEL_LENGTH * FRAMES_PER_SYMBOL


def utterances(count):
    """Noisy frames that hold each symbol for a while, and the symbols. 0 is CTC's blank."""
    random = np.random.RandomState(0)
    sounds = random.normal(size=(SYMBOLS + 1, FEATURES))
    labels = random.randint(1, SYMBOLS + 1, size=(count, LABEL_LENGTH))
    frames = np.repeat(sounds[labels], FRAMES_PER_SYMBOL, axis=1)
    return (frames + random.normal(scale=0.5, size=frames.shape)).astype("float32"), labels.astype("int32")


def devices():
    if tf.config.list_physical_devices("GPU"):
        return tf.config.list_logical_devices("GPU")
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * CPU_DEVICES)
    return tf.config.list_logical_devices("CPU")


strategy = tf.distribute.MirroredStrategy(devices())
global_batch = BATCH_PER_REPLICA * strategy.num_replicas_in_sync
dataset = tf.data.Dataset.from_tensor_slices(utterances(4096))
dataset = dataset.shuffle(4096).repeat().batch(global_batch, drop_remainder=True)

with strategy.scope():
    model = tf.keras.Sequential(
        [
            tf.keras.Input((FRAMES, FEATURES)),
            *(tf.keras.layers.Conv1D(256, 5, padding="same", activation="relu") for _ in range(3)),
            tf.keras.layers.Dense(SYMBOLS + 1),
        ]
    )
    optimizer = tf.keras.optimizers.Adam(1e-3)
    optimizer.build(model.trainable_variables)


def replica_step(frames, labels):
    count = tf.shape(labels)[0]
    with tf.GradientTape() as tape:
        losses = tf.nn.ctc_loss(
            labels,
            model(frames, training=True),
            label_length=tf.fill([count], LABEL_LENGTH),
            logit_length=tf.fill([count], FRAMES),
            logits_time_major=False,
            blank_index=0,
        )
        loss = tf.nn.compute_average_loss(losses)
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    return loss


def train_step(batch):
    return strategy.reduce("SUM", strategy.run(replica_step, args=batch), axis=None)


if SPLIT:
    dataset = strategy.experimental_distribute_dataset(dataset)
    train_step = tf.function(train_step)
else:
    replica_step = tf.function(replica_step)

batches = iter(dataset)
for step in range(1, STEPS + 1):
    loss = train_step(next(batches))
    if step % 20 == 0:
        print(f"step {step}: loss {float(loss):.4f}")
print(f"{int(optimizer.iterations.numpy())} steps on {strategy.num_replicas_in_sync} devices")
