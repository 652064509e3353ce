"""What `fit` calls at each step in Keras 3: the model's train function, on an iterator."""

import keras

from benchmarks.workloads import perceptron

model = perceptron.model(keras)
model.compile(keras.optimizers.SGD(1e-3), "mse")
batches = iter(perceptron.batches())


def prepare():
    model.make_train_function(force=True)
    train = model.train_function
    return lambda: train(batches)
