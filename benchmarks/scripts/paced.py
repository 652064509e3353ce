"""Runs a Keras script unmodified, but lets `fit` take steps only when a benchmark asks for them.

Usage: paced.py SOCKET SCRIPT. Each line from the socket is a number of steps; a line of JSON answers it.
"""

import json
import os
import resource
import runpy
import socket
import sys
import time

import keras

from disttrain_trainer import exchange


class Pacer(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(sys.argv[1])
        self.orders = connection.makefile("rw")
        self.steps_left = 0

    def on_train_batch_begin(self, batch, logs=None):
        if not self.steps_left:
            order = self.orders.readline()
            if not order:
                os._exit(0)
            self.steps_left = int(order)
            self.started = time.perf_counter()

    def on_train_batch_end(self, batch, logs=None):
        self.steps_left -= 1
        if not self.steps_left:
            answer = {
                "seconds": time.perf_counter() - self.started,
                "pid": os.getpid(),
                "peakBytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
                "exchange": exchange.statistics(),
            }
            print(json.dumps(answer), file=self.orders, flush=True)


def paced_fit(model, *arguments, callbacks=(), **options):
    return fit(model, *arguments, callbacks=[*callbacks, Pacer()], **options)


fit, keras.Model.fit = keras.Model.fit, paced_fit
runpy.run_path(sys.argv[2], run_name="__main__")
