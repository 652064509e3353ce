"""Every method on real workers. TensorFlow starts slowly, so each group runs all of its cases in one go."""

import json
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from disttrain_trainer.exchange.auto import TRIAL_STEPS
from tests.harness import nccl
from tests.harness.group import run_group
from tests.harness.stacks import stack_bin

pytestmark = pytest.mark.training

SCRIPTS = Path(__file__).parent / "scripts"
EVERY = "native exact fp16 lowRank periodic auto"
LOOKUPS = ("lookups_added", "lookups_as_table", "lookups_clipped")
# name: (workers, Keras, devices a worker, {scenario: methods})
GROUPS = {
    "keras3": (
        2,
        "keras",
        1,
        {
            "untrained": "native",
            "loop": f"{EVERY} trial",
            "fit": "native exact periodic trial",
            "trials": "trial",
            "eager": "native exact lowRank periodic",
            "clipped": "native exact",
            "two_optimizers": "native exact lowRank",
            "uneven": "native exact fp16",
            "huge": "native fp16",
            "sparse_and_missing": "native exact periodic",
            "small_images": "native exact fp16 auto trial",
            "dilated_images": "native exact",
            "unlike_images": "native exact",
            "lookups_that_one_worker_reads": "exact",
            "input_that_runs_out": "exact",
            "images_of_unknown_size": "native exact",
            **dict.fromkeys(LOOKUPS, "native exact"),
            "deterministic": "native exact auto trial",
            "prices": "exact",
            "turns_of_buckets": "periodic",
            "mixed_with_nan": "exact periodic",
            "moving_average": "periodic",
            "feedback": "lowRank",
            "feedback_of_factors": "lowRank",
            "product_users": "exact lowRank auto",
            "resumed": "native lowRank periodic",
            "decisions": "auto",
            "turns": "periodic",
            "narrow_types": "exact lowRank",
            "read_by_one_worker": "periodic",
        },
    ),
    "tf-keras on two devices": (
        2,
        "tf_keras",
        2,
        {
            "untrained": "native",
            "loop": f"{EVERY} trial",
            "eager": "native exact",
            "fit_in_loops": "native exact periodic trial",
            "legacy": "native exact",
            "own_aggregator": "native fp16",
            "sparse_and_missing": "native lowRank",
            "mixed_with_nan": "native fp16 lowRank periodic",
        },
    ),
    "three workers on tf215": (
        3,
        "keras",
        1,
        {
            "untrained": "native",
            "loop": EVERY,
            "fit": "periodic",
            "small_images": "native exact",
            **dict.fromkeys(LOOKUPS, "native exact"),
        },
    ),
    "four workers": (4, "keras", 1, {"untrained": "native", "loop": "native exact fp16 lowRank periodic"}),
}
CASES = [
    (group, scenario, method)
    for group, (*_, scenarios) in GROUPS.items()
    for scenario, methods in scenarios.items()
    for method in methods.split()
]
NO_MODEL_TRAINED = (
    "untrained",
    "feedback",
    "feedback_of_factors",
    "product_users",
    "decisions",
    "trials",
    "turns",
    "turns_of_buckets",
    "prices",
    "narrow_types",
)
TRAINED = [case for case in CASES if case[1] not in NO_MODEL_TRAINED]
# How far a method's weights may lie from TensorFlow's own, as a share of how far training moved them.
TOLERANCE = {"exact": 1e-3, "trial": 1e-3, "auto": 0.5, "fp16": 5e-3, "lowRank": 0.5, "periodic": 0.25}


def in_tiers(cases):
    """Each case starts with its group."""
    cases = [case if isinstance(case, tuple) else (case,) for case in cases]
    exhaustive = ("tf-keras on two devices", "four workers")
    return [pytest.param(*case, marks=[pytest.mark.exhaustive] * (case[0] in exhaustive)) for case in cases]


class Results:
    def __init__(self, folders):
        self._folders = folders
        self._run = cache(self._run_or_fail)

    def _run_or_fail(self, group):
        workers, keras, devices, _ = GROUPS[group]
        folder = self._folders.mktemp("group")
        cases = [f"{scenario}:{method}" for name, scenario, method in CASES if name == group]
        python = stack_bin("tf215") / "python" if "tf215" in group else sys.executable
        command = [python, SCRIPTS / "cases.py", keras, devices, folder / "{}.json", *cases]
        try:
            finals = run_group(
                folder, workers, command, env={"TF_USE_LEGACY_KERAS": str(int(keras != "keras"))}
            )
        except (AssertionError, TimeoutError) as error:
            return error
        return finals, [json.loads((folder / f"{index}.json").read_text()) for index in range(workers)]

    def _of(self, group):
        outcome = self._run(group)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def notes(self, group):
        return " ".join(self._of(group)[0][0]["notes"])

    def workers(self, group, scenario, method):
        return [worker[f"{scenario}:{method}"] for worker in self._of(group)[1]]

    def weights(self, *case):
        return np.array(self.workers(*case)[0]["sample"])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return Results(tmp_path_factory)


@pytest.mark.parametrize(("group", "scenario", "method"), in_tiers(TRAINED))
def test_all_devices_end_with_equal_finite_weights(results, group, scenario, method):
    workers = results.workers(group, scenario, method)
    assert len({digest for worker in workers for digest in worker["digests"]}) == 1
    assert np.isfinite(workers[0]["sample"]).all()


@pytest.mark.parametrize(
    ("group", "scenario", "method"),
    in_tiers(case for case in TRAINED if case[2] != "native" and (*case[:2], "native") in CASES),
)
def test_weights_follow_tensorflows_own(results, group, scenario, method):
    stock, ours = (results.weights(group, scenario, each) for each in ("native", method))
    if scenario in ("sparse_and_missing", *LOOKUPS) or "images" in scenario:
        np.testing.assert_allclose(ours, stock, atol=1e-4)
    else:
        moved = np.linalg.norm(stock - results.weights(group, "untrained", "native"))
        # Each device then decides for itself which steps to skip.
        skips_apart = (scenario, method) == ("mixed_with_nan", "periodic")
        assert np.linalg.norm(ours - stock) < (0.5 if skips_apart else TOLERANCE[method]) * moved


@pytest.mark.parametrize("group", in_tiers(GROUPS))
def test_exact_sends_factors_and_fp16_half_as_much(results, group):
    workers, _, devices, _ = GROUPS[group]
    size = workers * devices
    factors, small = 8 * (1024 + 260) * 4, (260 + 260 * 4 + 4) * 4
    expected = 10 * (size - 1) * (factors + 2 * small / size)
    sent = {method: results.workers(group, "loop", method)[0]["bytes"] for method in ("exact", "fp16")}
    assert sent["exact"] == pytest.approx(expected, rel=0.01)
    assert sent["fp16"] == pytest.approx(expected / 2, rel=0.01)


@pytest.mark.parametrize(
    ("scenario", "numbers_a_step"),
    [
        ("small_images", 3 * 2 * 2 * (128 + 256)),
        ("unlike_images", 9 * 128 * 256),
        ("images_of_unknown_size", 9 * 128 * 256),
    ],
)
def test_a_convolution_travels_as_factors_where_all_images_are_alike(results, scenario, numbers_a_step):
    for worker in results.workers("keras3", scenario, "exact"):
        assert worker["bytes"] == pytest.approx(2 * 4 * numbers_a_step, rel=0.01)


@pytest.mark.parametrize("group", ["keras3", "three workers on tf215"])
def test_rows_are_added_up_or_sent_as_a_table_unless_they_are_clipped(results, group):
    size = GROUPS[group][0]
    gathered_row, table = (size - 1) * (4 * 64 + 8), 2 * (size - 1) / size * 16 * size * 4 * 65
    sent = [results.workers(group, scenario, "exact")[0]["bytes"] for scenario in LOOKUPS]
    assert sent == pytest.approx([32 * gathered_row, table, 256 * gathered_row], abs=32)


@pytest.mark.parametrize(
    ("link", "prices"),
    [
        ("fast", "l" * 100),
        ("slow", "l" * 4 + "H" * 96),
        ("slow, and factors cost more", "llllHHHH" + "l" * 92),
    ],
)
def test_more_factors_are_sent_only_while_that_shortens_a_step_that_waits(results, link, prices):
    assert results.workers("keras3", "prices", "exact")[0][link] == prices


def test_deterministic_operations_leave_the_exchange_untimed(results):
    for worker in results.workers("keras3", "deterministic", "exact"):
        assert worker["statistics"]["seconds"] is None
    whole = 7 * 4 * (1024 * 260 + 260 + 260 * 4 + 4)
    assert results.workers("keras3", "deterministic", "trial")[0]["bytes"] == pytest.approx(whole, rel=0.01)


def test_periodic_averages_everything_only_at_the_end_of_tf_kerass_fit(results):
    weights = 4 * (1024 * 260 + 260 + 260 * 4 + 4)
    sent = results.workers("three workers on tf215", "fit", "periodic")[0]["bytes"]
    assert sent == pytest.approx(4 / 3 * (7 * weights / 4 + weights), rel=0.01)


def test_periodic_gives_each_bucket_its_turns(results):
    for worker in results.workers("keras3", "turns_of_buckets", "periodic"):
        assert worker["unsettled"] == [1_000_713, 767_145, 533_577, 300_013, 0]


def test_periodic_sends_a_share_of_the_weights_each_step_and_all_before_they_are_read(results):
    weights = 4 * (1024 * 260 + 260 + 260 * 4 + 4)
    sent = results.workers("keras3", "loop", "periodic")[0]["bytes"]
    assert sent == pytest.approx(10 * weights / 4 + weights, rel=0.01)


def test_periodic_reaches_every_weight_within_a_period(results):
    first, second = (np.array(worker["steps"]) for worker in results.workers("keras3", "turns", "periodic"))
    assert [int(count) for count in (first != second).sum(axis=1)] == [101, 69, 37, 32, 0, 0]
    assert (first[-1] == -1).all()


@pytest.mark.parametrize("scenario", ["feedback", "feedback_of_factors"])
def test_error_feedback_delivers_what_low_rank_left_out_and_outlives_a_nan(results, scenario):
    for worker in results.workers("keras3", scenario, "lowRank"):
        assert worker["nan_passed_on"]
        assert worker["errors"][0] > 0.5
        assert worker["errors"][-1] < 0.01


def test_low_rank_sends_the_same_whether_or_not_it_sees_factors(results):
    whole, factored = (
        results.workers("keras3", scenario, "lowRank")[0]["errors"]
        for scenario in ("feedback", "feedback_of_factors")
    )
    assert factored[:2] == pytest.approx(whole[:2], rel=0.01)


@pytest.mark.parametrize("method", ["exact", "lowRank", "auto"])
def test_a_gradient_that_travels_as_factors_is_not_also_multiplied_out(results, method):
    assert results.workers("keras3", "product_users", method)[0]["users"] == []


@pytest.mark.parametrize("method", ["lowRank", "periodic"])
def test_all_workers_save_the_same_checkpoint(results, method):
    first, second = results.workers("keras3", "resumed", method)
    assert first["saved"] == second["saved"]


@pytest.mark.parametrize(
    ("link", "methods"),
    [
        ("fast", "exact exact exact exact"),
        ("latency", "exact exact exact exact"),
        ("middling", "exact fp16 fp16 fp16"),
        ("slow", "exact fp16 lowRank lowRank"),
        ("no cure", "exact fp16 lowRank exact"),
    ],
)
def test_auto_keeps_the_mildest_method_that_helped_and_switches_all_workers_at_once(results, link, methods):
    expected = [method for method in methods.split() for _ in range(TRIAL_STEPS)]
    assert [worker[link] for worker in results.workers("keras3", "decisions", "auto")] == [expected] * 2


@pytest.mark.parametrize(
    ("case", "method", "reason"),
    [
        ("faster", "exact", "the same sums"),
        ("slower", "native", "was slower"),
        ("wrong", "native", "other sums"),
    ],
)
def test_on_gpus_the_default_stays_only_if_it_proves_itself_on_every_worker(results, case, method, reason):
    for worker in results.workers("keras3", "trials", "trial"):
        chosen, said, sums = worker[case]
        assert (chosen, sums) == (method, [[2, 1]]) and reason in said


def test_reading_weights_on_one_worker_is_noted_and_does_not_hang(results):
    assert "Not every worker reached a read of the weights" in results.notes("keras3")


@pytest.mark.exhaustive
def test_an_optimizer_that_cannot_be_hooked_is_left_alone_and_noted(results):
    group = "tf-keras on two devices"
    assert "has a gradient_aggregator of its own" in results.notes(group)
    assert results.workers(group, "own_aggregator", "fp16")[0]["bytes"] == 0


@pytest.mark.parametrize("group", in_tiers(GROUPS))
def test_every_traced_collective_has_a_type_that_a_gpu_takes(results, group):
    ours = [case for case in CASES if case[0] == group and case[2] != "native"]
    traced = {case: results.workers(*case)[0]["collectives"] for case in ours}
    assert all(found for (_, scenario, _), found in traced.items() if scenario in ("loop", "narrow_types"))
    assert {case: nccl.refused(found) for case, found in traced.items() if nccl.refused(found)} == {}


def test_types_that_a_gpu_refuses_are_summed_exactly(results):
    assert results.workers("keras3", "narrow_types", "exact")[0]["sums"] == [2, 2 * (2**24 + 1)]
