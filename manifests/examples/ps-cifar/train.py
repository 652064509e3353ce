"""A small CNN on CIFAR-shaped random images, in a TF1 loop. Runs on TensorFlow 1.15 and 2.15.

With a cluster in TF_CONFIG its variables live on the ps, and the task named `master` is the chief.
"""

import argparse
import json
import os

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()


def logits_of(images):
    hidden = images
    for filters in (16, 32):
        hidden = tf.layers.conv2d(hidden, filters, 3, padding="same", activation=tf.nn.relu)
        hidden = tf.layers.max_pooling2d(hidden, 2, 2)
    # Nearly all the weights, and little of the arithmetic: 3 MB to pull and 3 MB to push at every step.
    hidden = tf.layers.dense(tf.layers.flatten(hidden), 384, activation=tf.nn.relu)
    return tf.layers.dense(hidden, 10)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=500, help="for all trainers together")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--checkpoint-dir")
    options = parser.parse_args()

    config = json.loads(os.environ.get("TF_CONFIG", "{}"))
    cluster, task = config.get("cluster", {}), config.get("task", {"type": "master", "index": 0})
    target, placement, filters = "", None, []
    if "ps" in cluster:
        server = tf.train.Server(cluster, job_name=task["type"], task_index=task["index"])
        if task["type"] == "ps":
            server.join()
        device = f"/job:{task['type']}/task:{task['index']}"
        placement = tf.train.replica_device_setter(worker_device=device, cluster=cluster)
        # Without filters a trainer needs every other one to be up, even one that has finished.
        target, filters = server.target, ["/job:ps", device]

    with tf.device(placement):
        images = tf.placeholder(tf.float32, [None, 32, 32, 3])
        labels = tf.placeholder(tf.int64, [None])
        loss = tf.losses.sparse_softmax_cross_entropy(labels, logits_of(images))
        global_step = tf.train.get_or_create_global_step()
        update = tf.train.GradientDescentOptimizer(0.01).minimize(loss, global_step)
        with tf.control_dependencies([update]):
            step_after_update = global_step.read_value()

    random = np.random.RandomState(0)
    all_images = random.rand(1024, 32, 32, 3).astype("float32")
    all_labels = random.randint(10, size=1024)
    with tf.train.MonitoredTrainingSession(
        master=target,
        is_chief=task["type"] == "master" or "ps" not in cluster,
        checkpoint_dir=options.checkpoint_dir,
        hooks=[tf.train.StopAtStepHook(last_step=options.steps)],
        config=tf.ConfigProto(device_filters=filters),
    ) as session:
        own_steps = 0
        while not session.should_stop():
            batch = np.random.randint(1024, size=options.batch_size)
            step = session.run(step_after_update, {images: all_images[batch], labels: all_labels[batch]})
            own_steps += 1
    print(f"{task['type']} {task['index']} took {own_steps} steps and stopped at global step {step}")


if __name__ == "__main__":
    main()
