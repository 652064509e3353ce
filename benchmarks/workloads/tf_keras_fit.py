"""What `fit` calls at each step in tf-keras: the model's train function, on an iterator."""

import tf_keras

from benchmarks.workloads import perceptron

model = perceptron.model(tf_keras)
model.compile(tf_keras.optimizers.SGD(1e-3), "mse")
batches = iter(perceptron.batches())


def prepare():
    model.make_train_function(force=True)
    train = model.train_function
    return lambda: train(batches)
