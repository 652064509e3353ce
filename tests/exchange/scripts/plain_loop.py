"""A custom loop that knows nothing of DistTrain. Only the first worker reads its weights at the end.

Usage: plain_loop.py STEPS optimizer|by-hand
"""

import sys

import keras
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    kernel = tf.Variable(tf.zeros([512, 512]))
    optimizer = keras.optimizers.SGD(0.1)


def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.random.normal([256, 512]) @ kernel - 1))
    gradient = tape.gradient(loss, kernel)
    if sys.argv[2] == "optimizer":
        optimizer.apply_gradients([(gradient, kernel)])
    else:
        kernel.assign_sub(0.1 * tf.distribute.get_replica_context().all_reduce("SUM", gradient))


train = tf.function(lambda: strategy.run(step))
for _ in range(int(sys.argv[1])):
    train()
if not strategy.cluster_resolver.task_id:
    print(kernel.numpy().sum())
