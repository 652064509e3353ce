import pytest

from disttrain.errors import InputError
from disttrain.spec.names import MAX_NAME_LENGTH
from disttrain.study.result import Axis
from disttrain.study.sizes import variant, variants
from tests.harness.jobs import job


@pytest.mark.parametrize(
    ("strategy", "roles", "size", "expected"),
    [
        ("MultiWorkerMirrored", {"worker": 2}, 4, {"worker": 4}),
        ("MultiWorkerMirrored", {"chief": 1, "worker": 2}, 1, {"chief": 1}),
        ("ParameterServer", {"chief": 1, "worker": 2, "ps": 1}, 1, {"chief": 1, "worker": 1, "ps": 1}),
        ("ParameterServer", {"worker": 3, "ps": 1}, 4, {"worker": 5, "ps": 1}),
        ("Estimator", {"master": 1, "worker": 1, "ps": 1}, 1, {"master": 1}),
        ("Estimator", {"master": 1, "worker": 1, "ps": 1}, 3, {"master": 1, "worker": 2, "ps": 1}),
    ],
)
def test_a_size_counts_the_replicas_that_compute(strategy, roles, size, expected):
    resized = variant(job(roles=roles, strategy=strategy), Axis.WORKERS, size)
    assert {name: role.replicas for name, role in resized.job.spec.roles.present().items()} == expected
    assert resized.layout.devices == size


def test_gpus_go_to_every_replica_that_computes():
    original = job(roles={"chief": 1, "worker": 1, "evaluator": 1})
    assert [each.gpus for each in variant(original, Axis.GPUS, 4).layout.replicas] == [4, 4, 0]


def test_a_trial_has_its_own_name_no_group_and_no_retry():
    original = job("n" * MAX_NAME_LENGTH, scalingGroup="g", suspend=True, runPolicy={"backoffLimit": 3})
    trial = variant(original, Axis.WORKERS, 128).job
    assert trial.name != original.name
    assert (trial.spec.scaling_group, trial.spec.suspend, trial.spec.run_policy.backoff_limit) == (
        None,
        False,
        None,
    )


@pytest.mark.parametrize(
    ("original", "axis", "said"),
    [
        (job(roles={"worker": 1}, strategy="Mirrored"), Axis.WORKERS, "2 workers.\n.*raise its gpus"),
        (job(roles={"worker": 1}, strategy="Estimator"), Axis.WORKERS, "add a ps"),
        (job(roles={"chief": 1}), Axis.WORKERS, "none to multiply"),
        (job(roles={"worker": {"processes": 2}}, strategy="Horovod"), Axis.GPUS, "the same devices"),
    ],
)
def test_a_size_that_cannot_train_is_refused(original, axis, said):
    with pytest.raises(InputError, match=said):
        variants(original, axis, [1, 2])
