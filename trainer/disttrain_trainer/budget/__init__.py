"""Says where a training process's time goes, and what else a finding needs to know of it (docs/budget.md).

`clock` gives every moment to one phase, `account` reports the sums, and the other modules tell the clock what
a framework is doing. Importing this imports no framework. With DISTTRAIN_BUDGET=off nothing is attached.
"""

from __future__ import annotations

import os
import sys
from types import ModuleType

from disttrain_trainer import versions

VARIABLE = "DISTTRAIN_BUDGET"


def enabled() -> bool:
    return os.environ.get(VARIABLE, "").lower() != "off"


def attach(module: ModuleType) -> None:
    """The probe: time a framework that the script has just imported."""
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is None or not enabled():
        return
    modern = versions.parse(tensorflow.__version__) >= (2, 0)
    if module is tensorflow:
        from disttrain_trainer.budget import sessions

        sessions.watch()
    if not modern:
        return
    from disttrain_trainer.budget import eager, functions, keras_models

    if module is tensorflow:
        eager.watch()
        functions.watch()
    elif module.__name__ == "horovod.tensorflow":
        eager.watch_horovod(module)
    else:
        keras_models.watch(module)
