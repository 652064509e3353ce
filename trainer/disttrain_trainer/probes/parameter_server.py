"""Under ParameterServerStrategy, has the coordinator counted, and ends Keras 3 `fit` with the cure."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from disttrain_trainer import versions
from disttrain_trainer.probes import patching

_KERAS3_FIT = (
    "disttrain: Keras 3 cannot `fit` under ParameterServerStrategy, as it schedules no step on a worker. "
    "Install tf-keras and set TF_USE_LEGACY_KERAS=1 in spec.env, with `tf.keras` in the script; "
    "or write the loop with ClusterCoordinator.schedule."
)
_NEWEST_KERAS_THAT_CANNOT = (3, 16)


def attach(module: ModuleType) -> None:
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is None or versions.parse(tensorflow.__version__) < (2, 4):
        return
    if module is tensorflow:
        from disttrain_trainer.probes import coordinator

        coordinator.watch()
    elif (3, 0) <= versions.parse(getattr(module, "__version__", "")) <= _NEWEST_KERAS_THAT_CANNOT:
        patching.wrap(module.Model, "fit", _fit)


def _fit(fit: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(getattr(model, "distribute_strategy", None), "_should_use_with_coordinator", False):
        sys.exit(_KERAS3_FIT)
    return fit(model, *args, **kwargs)
