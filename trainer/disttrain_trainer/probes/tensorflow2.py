"""Attaches the probes for `fit` and custom loops to TensorFlow 2 and to the Keras in use."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from disttrain_trainer import versions


def attach(module: ModuleType) -> None:
    tensorflow = sys.modules.get("tensorflow")
    # Keras 3 on another back end, or TensorFlow 1, which has a probe of its own.
    if tensorflow is None or versions.parse(tensorflow.__version__) < (2, 0):
        return
    versions.known("TensorFlow", tensorflow.__version__, "2.15", "2.22", "its steps may be miscounted")
    from disttrain_trainer.probes import fit, loop

    if module is tensorflow:
        loop.attach(tensorflow)
        fit.attach(tensorflow)
    elif versions.parse(getattr(module, "__version__", "")) >= (3, 0):
        _attach_keras3(module)
    else:
        _attach_keras2(module)


def _attach_keras3(keras: ModuleType) -> None:
    from disttrain_trainer.probes import fit, keras3_multiworker, loop

    if keras.backend.backend() != "tensorflow":
        return
    fit.watch_keras(keras, "keras3")
    loop.watch_keras(keras, [keras.optimizers.Optimizer, keras.optimizers.LossScaleOptimizer], "apply")
    keras3_multiworker.repair(keras)


def _attach_keras2(keras: ModuleType) -> None:
    """tf-keras, or the `keras` package up to 2.15. Either has the version of its TensorFlow."""
    from disttrain_trainer.probes import fit, loop

    fit.watch_keras(keras, "tf-keras")
    scaling = importlib.import_module(f"{keras.__name__}.src.mixed_precision.loss_scale_optimizer")
    optimizers = [
        keras.optimizers.Optimizer,
        keras.optimizers.legacy.Optimizer,
        scaling.LossScaleOptimizer,
        scaling.LossScaleOptimizerV3,
    ]
    loop.watch_keras(keras, optimizers, "apply_gradients")
