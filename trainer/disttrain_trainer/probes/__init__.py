"""Probes count steps from inside the script's framework, and are attached when the script imports it.

A probe is a module with `attach(module)`. It is imported only then, so a script pays for no framework that it
does not use, and one that fails to attach leaves a note and lets training go on.
"""

from __future__ import annotations

import importlib
import sys

from disttrain_trainer import recorder
from disttrain_trainer.probes.imports import ImportWatcher

# (the module that the script imports, the probe to attach to it), attached in this order.
PROBES: tuple[tuple[str, str], ...] = (
    # The budget's wrappers go innermost, so that a call has been timed when its step is recorded.
    ("tensorflow", "disttrain_trainer.budget"),
    ("keras", "disttrain_trainer.budget"),
    ("tf_keras", "disttrain_trainer.budget"),
    ("horovod.tensorflow", "disttrain_trainer.budget"),
    ("horovod.tensorflow", "disttrain_trainer.probes.horovod"),
    ("tensorflow", "disttrain_trainer.probes.tensorflow2"),
    ("keras", "disttrain_trainer.probes.tensorflow2"),
    ("tf_keras", "disttrain_trainer.probes.tensorflow2"),
    ("tensorflow", "disttrain_trainer.probes.parameter_server"),
    ("keras", "disttrain_trainer.probes.parameter_server"),
    ("tensorflow", "disttrain_trainer.probes.sigterm"),
    ("tensorflow", "disttrain_trainer.probes.session"),
    ("tensorflow", "disttrain_trainer.probes.session_wait"),
    ("tensor2tensor.utils.trainer_lib", "disttrain_trainer.probes.tensor2tensor"),
    ("keras", "disttrain_trainer.exchange"),
    ("tf_keras", "disttrain_trainer.exchange"),
    ("keras", "disttrain_trainer.checkpoint"),
    ("tf_keras", "disttrain_trainer.checkpoint"),
)


def install() -> None:
    """Attach each probe once its framework has been imported."""
    sys.meta_path.insert(0, ImportWatcher({framework for framework, _ in PROBES}, attach))


def attach(imported: set[str]) -> None:
    """Attach the probes of the modules that are named."""
    for framework, probe in PROBES:
        if framework in imported:
            with recorder.guard(f"Attaching {probe} to {framework}"):
                importlib.import_module(probe).attach(sys.modules[framework])
