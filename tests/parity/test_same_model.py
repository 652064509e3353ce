"""Several devices compute what one process does."""

import pytest

from tests.harness import nccl
from tests.parity.runs import Setting, assert_same, cases_in

pytestmark = [pytest.mark.training, pytest.mark.timeout(3600)]

KERAS_3, TF_KERAS = Setting("keras3"), Setting("tf-keras")
SEEDED, UNSEEDED = cases_in("fit", "step", "input", "inference"), cases_in("unseeded")
ONLY_KERAS_3, ONLY_TF_KERAS = {"accumulation", "stop_evaluating_and_predicting"}, {"legacy_optimizer"}
NEED_A_STRATEGY = {"own_loop_with_clipping", "visits_of_shards", "visits_of_a_dataset_function"}
TAKEN_WHOLE = {
    "run_eagerly",
    "contrastive_loss",
    "on_batch",  # Only `train_on_batch` is divided.
    "predictions_in_a_loader",
}
# The cases that `make test` runs in each setting. All others are among the exhaustive tests.
SAMPLES = {
    KERAS_3: """
        uneven_shares_with_validation clipping accumulation loss_scaling_with_an_overflow_on_one_device
        metrics_of_every_kind own_step_with_compiled_loss_and_more_logs own_step_scaled_as_the_guide_says
        vae_without_call evaluate_and_predict_any_number_of_rows on_batch dataset_from_files generator
        stop_that_one_worker_decides visits_of_a_shuffled_dataset visits_of_a_py_dataset visits_of_shards
        random_layers_differ_between_devices_and_steps state_that_is_not_trained
    """,
    Setting("keras3", 2, data_parallel=True): """
        class_weights_and_weighted_metrics regularisers_and_constraints moving_average_and_weight_decay
        masked_sequences_and_sparse_gradients gan_with_a_gradient_penalty contrastive_loss fine_tuning
        dataset_that_is_batched_again py_dataset visits_of_arrays visits_of_a_generator
        kernels_that_travel_as_factors repeated_ids
    """,
    Setting("keras3", 1, 3): "uneven_shares_with_validation gan_with_a_gradient_penalty",
    Setting("oldest keras3"): "validation_split_and_frequency py_dataset",
    TF_KERAS: """
        uneven_shares_with_validation class_weights_and_weighted_metrics clipping legacy_optimizer
        gan_with_a_gradient_penalty dataset_that_repeats on_batch visits_of_a_py_dataset
    """,
    Setting("tf-keras", 3, data_parallel=True): "",
    Setting("tf-keras", 1, 2): "",
    Setting(
        "oldest tf-keras"
    ): "uneven_shares_with_validation generator kernels_that_travel_as_factors repeated_ids",
}
assert set(" ".join(SAMPLES.values()).split()) <= {*SEEDED, *UNSEEDED}


def in_every_setting(names):
    return [
        pytest.param(
            setting,
            name,
            id=f"{setting}-{name}",
            marks=() if name in sample.split() else pytest.mark.exhaustive,
        )
        for setting, sample in SAMPLES.items()
        for name in names
        if name not in (ONLY_TF_KERAS if "keras3" in setting.keras else ONLY_KERAS_3)
        if not (setting.data_parallel and name in NEED_A_STRATEGY)
    ]


def agreed(runs, setting, name):
    first, *others = runs.together(setting, name)
    assert all(other["values"] == first["values"] for other in others), "the workers differ"
    if setting.data_parallel:
        assert not nccl.refused(first["collectives"])
        assert first["collectives"] or not (name in cases_in("fit") and "divided" in first["steps"])
    return first


@pytest.mark.parametrize(("setting", "name"), in_every_setting(SEEDED))
def test_the_results_are_those_of_one_process(runs, setting, name):
    together = agreed(runs, setting, name)
    assert_same(together["values"], runs.alone(setting, name)["values"])
    assert together["steps"] and ("whole" in together["steps"]) == (name in TAKEN_WHOLE)


@pytest.mark.parametrize(("setting", "name"), in_every_setting([n for n in UNSEEDED if "visits" in n]))
def test_every_example_is_trained_on_once_an_epoch(runs, setting, name):
    together = agreed(runs, setting, name)
    counts = together["values"] if isinstance(together["values"][0], list) else [together["values"]]
    assert counts == [[0, 0, 41]] * len(counts)
    assert list(together["steps"]) == ["divided"]


@pytest.mark.parametrize(
    ("setting", "name"), in_every_setting(["random_layers_differ_between_devices_and_steps"])
)
def test_no_two_examples_get_the_same_random_numbers(runs, setting, name):
    assert agreed(runs, setting, name)["values"] == [16, 16, 16]


@pytest.mark.parametrize(("setting", "name"), in_every_setting(["state_that_is_not_trained"]))
def test_moving_statistics_end_finite_and_equal_on_all_workers(runs, setting, name):
    values = agreed(runs, setting, name)["values"]
    assert_same(values, values)
    moving_mean = values[0]["weights"][4]
    assert all(moving_mean)


def drawn(count, quick):
    """Each number stands for one model, optimizer, input and set of sizes. Five in a row share a setting."""
    settings = [
        Setting(keras, workers, data_parallel=data_parallel)
        for workers in (3, 4, 2)
        for keras, data_parallel in (
            ("keras3", False),
            ("tf-keras", False),
            ("keras3", True),
            ("tf-keras", True),
        )
    ]
    return [
        pytest.param(
            setting, str(number), id=f"{setting}-{number}", marks=[pytest.mark.exhaustive] * (number >= quick)
        )
        for number in range(count)
        for setting in [settings[number // 5 % len(settings)]]
    ]


@pytest.mark.parametrize(("setting", "name"), drawn(300, quick=3))
def test_drawn_cases_give_the_results_of_one_process(runs, setting, name):
    together = agreed(runs, setting, name)
    assert_same(together["values"], runs.alone(setting, name)["values"])
    assert list(together["steps"]) == ["divided"]
