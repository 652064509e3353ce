"""Real TensorFlow under the supervisor: exact counts, and Keras 3 across workers."""

import json
import sys
from pathlib import Path

import pytest

from tests.harness.daemons import free_ports
from tests.harness.stacks import stack_bin

pytestmark = pytest.mark.training

SCRIPTS = Path(__file__).parent / "scripts"
# Every other case takes 5 steps and 37 examples.
UNUSUAL = {
    "fit_arrays_twice_with_validation": [10, 74],
    "evaluation_only": [0, 0],
    "loop_whose_batch_cannot_be_seen": [5, None],
    "loop_with_two_passes_under_one_tape": [5, None],
    "loop_that_updates_on_every_other_call": [5, None],
}


@pytest.mark.parametrize(
    ("stack", "package", "source"),
    [(None, "keras", "keras3"), (None, "tf_keras", "tf-keras"), ("tf215", "keras", "tf-keras")],
)
def test_every_way_to_train_is_counted_exactly(supervise, tmp_path, stack, package, source):
    python = stack_bin(stack) / "python" if stack else sys.executable
    record = supervise([python, SCRIPTS / "counting.py", package, tmp_path / "counts.json"]).final()
    counted = json.loads((tmp_path / "counts.json").read_text())
    sources = {"fit": source, "train": source, "loop": "loop", "explicit": "api", "evaluation": "api"}
    assert len(counted) > 20
    assert counted == {name: [sources[name.split("_")[0]], *UNUSUAL.get(name, [5, 37])] for name in counted}
    assert record["notes"] == []


def test_keras_3_across_two_workers_does_what_it_does_alone(supervise):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
    workers = [
        supervise(
            [sys.executable, SCRIPTS / "two_workers.py"],
            {"cpus": 1},
            {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})},
        )
        for index in range(2)
    ]
    totals = [worker.final()["totals"] for worker in workers]
    first, second = (json.loads(worker.stdout.splitlines()[-1]) for worker in workers)
    assert first["together"] == second["together"]
    for name, alone in first["alone"].items():
        assert first["together"][name] == pytest.approx(alone, abs=1e-4), name
    # Two epochs of 36 examples, then 33 examples by `fit` and again by a custom loop: 5 steps each time.
    assert [each["steps"] for each in totals] == [20, 20]
    assert sorted(each["examples"] for each in totals) == [68, 70]


def test_an_unknown_keras_is_counted_but_not_patched(supervise):
    script = """
import keras.src.backend.tensorflow.trainer as trainer, keras
from disttrain_trainer.probes import keras3_multiworker
trainer.reduce_per_replica = stock = trainer.reduce_per_replica.__wrapped__
keras.__version__ = "3.999.0"
keras3_multiworker.repair(keras)
assert trainer.reduce_per_replica is stock
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.train_on_batch(keras.ops.ones((3, 1)), keras.ops.ones((3, 1)))
"""
    record = supervise(script).final()
    (note,) = record["notes"]
    assert "this is 3.999.0" in note
    assert record["totals"]["examples"] == 3
