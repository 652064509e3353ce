"""A plain Keras `fit` of 40 steps. It notes each step in /shared, and waits after the 15th for /shared/go."""

import os
import socket
import time

import keras
import numpy as np
import tensorflow as tf

with tf.distribute.MultiWorkerMirroredStrategy().scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")


def after_step(batch, logs):
    step = int(model.optimizer.iterations.numpy())
    with open(f"/shared/{socket.gethostname()}", "a") as file:
        print(step, file=file)
    if step == 10:
        time.sleep(1.1)
    while step == 15 and not os.path.exists("/shared/go"):
        time.sleep(0.05)


data = tf.data.Dataset.from_tensors((np.ones((8, 4), "float32"), np.ones((8, 1), "float32"))).repeat()
callback = keras.callbacks.LambdaCallback(on_train_batch_end=after_step)
model.fit(data, epochs=2, steps_per_epoch=20, callbacks=[callback], verbose=0)
