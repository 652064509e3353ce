"""A plain Keras `fit` of 600 steps. Until /shared/go exists it is slow, and does not take its last one."""

import os
import time

import keras
import numpy as np
import tensorflow as tf

STEPS = 600

with tf.distribute.MultiWorkerMirroredStrategy().scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")


def before_step(batch, logs):
    while not os.path.exists("/shared/go"):
        time.sleep(0.3)
        if batch < STEPS - 1:
            return


print("started as user", os.getuid())
data = tf.data.Dataset.from_tensors((np.ones((8, 4), "float32"), np.ones((8, 1), "float32"))).repeat()
callback = keras.callbacks.LambdaCallback(on_train_batch_begin=before_step)
model.fit(data, steps_per_epoch=STEPS, callbacks=[callback], verbose=0)
print("optimizer steps:", int(model.optimizer.iterations.numpy()))
