"""The training process of benchmarks/overhead.py: times one workload with its probes off and on by turns.

Whatever attaching the probes changes in a class or a module is found by comparison, so that "off" is the
framework's own code, with nothing of DistTrain's in the way.
"""

import gc
import importlib
import json
import os
import statistics
import sys
import time
from types import ModuleType

from benchmarks import paired
from disttrain_trainer import probes
from disttrain_trainer.probes.imports import ImportWatcher

STEPS_A_BLOCK = 3


def attach_probes():
    """Return each change that the probes make, as (owner, name, without, with)."""
    owners = [each for each in gc.get_objects() if issubclass(type(each), (type, ModuleType))]
    before = [(owner, dict(vars(owner))) for owner in owners]
    probes.attach(set(sys.modules))
    return [
        (owner, name, old, vars(owner)[name])
        for owner, attributes in before
        for name, old in attributes.items()
        if callable(old) and vars(owner).get(name, old) is not old
    ]


class Arm:
    def __init__(self, workload, changes, probed):
        self._settings = [(owner, name, new if probed else old) for owner, name, old, new in changes]
        self._switch()
        self._step = workload.prepare()
        self.steps = 0
        for _ in range(5):
            self.block()

    def block(self):
        self._switch()
        # Switching empties the interpreter's caches, so the first step after it is not timed.
        return statistics.mean([self._timed_step() for _ in range(1 + STEPS_A_BLOCK)][1:])

    def _timed_step(self):
        self.steps += 1
        started = time.perf_counter()
        self._step()
        return time.perf_counter() - started

    def _switch(self):
        for owner, name, value in self._settings:
            setattr(owner, name, value)


def main(name, seconds, results):
    # One core, as the plan says. Waking threads on other cores is most of the noise.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, ImportWatcher)]
    workload = importlib.import_module("benchmarks.workloads." + name)
    changes = attach_probes()
    arms = {name: Arm(workload, changes, probed=name == "on") for name in ("off", "off again", "on")}
    samples = paired.take_turns({name: arm.block for name, arm in arms.items()}, float(seconds))
    with open(results, "w") as file:
        json.dump({"arms": samples, "probed_steps": arms["on"].steps}, file)


main(*sys.argv[1:])
