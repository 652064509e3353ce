import random
from itertools import permutations

import pytest

from disttrain.diagnosis import group, scaling
from disttrain.diagnosis.scaling import Rate, Reading


def test_a_mean_rate_is_examples_over_time():
    assert scaling.mean_rate([Reading(100, 1), Reading(10, 9)]) == Rate(19, None)


def test_the_margin_holds_the_true_rate_95_times_in_100():
    noise = random.Random(0)
    rates = [scaling.mean_rate([Reading(noise.gauss(100, 5), 1) for _ in range(6)]) for _ in range(2000)]
    assert 0.93 < sum(abs(each.value - 100) <= each.margin * each.value for each in rates) / len(rates) < 0.97


def test_a_speed_up_has_both_margins_or_none():
    assert scaling.speed_up(Rate(300, 0.03), Rate(200, 0.04)) == Rate(1.5, 0.05)
    assert scaling.speed_up(Rate(300, 0.03), Rate(200)) == Rate(1.5, None)


@pytest.mark.parametrize(
    ("synchronous", "rate_at"),
    [
        pytest.param(True, lambda n: 100 * n, id="ideal"),
        pytest.param(True, lambda n: n / (0.01 + 0.03 * (n - 1) / n), id="ring"),
        pytest.param(True, lambda n: n / (0.01 + 0.01 * (n - 1) / n + 0.01 * (n - 1)), id="ring with hops"),
        pytest.param(False, lambda n: n / (0.01 + 0.004 * (n - 1)), id="shared server"),
        pytest.param(False, lambda n: 125 if n == 1 else n * 37, id="alone, then with a ps"),
    ],
)
def test_a_forecast_recovers_the_curve(synchronous, rate_at):
    measured = {n: Rate(rate_at(n), 0.01) for n in (1, 2, 3)}
    forecast = scaling.forecast(measured, 8, synchronous=synchronous)
    assert forecast.rate == pytest.approx(rate_at(8))
    assert forecast.low < forecast.rate < forecast.high


def test_two_sizes_leave_the_shape_open_and_the_range_says_so():
    forecast = scaling.forecast({1: Rate(100, 0.01), 2: Rate(100, 0.01)}, 8, synchronous=True)
    assert forecast.low < 100 < 250 < forecast.rate


def test_the_range_widens_with_distance_even_where_one_curve_alone_fits():
    measured = {n: Rate(100 * n / (1 + (n - 1) / n), 0.001) for n in (1, 2, 4)}
    near, far = (scaling.forecast(measured, size, synchronous=True) for size in (8, 1024))
    assert far.high / far.rate > near.high / near.rate + 0.1


@pytest.mark.parametrize("rates", [{1: 100}, {1: 100, 2: 20, 3: 290}, {1: 100, 2: 400}, {16: 100, 32: 200}])
def test_no_forecast_without_grounds(rates):
    assert scaling.forecast({n: Rate(each) for n, each in rates.items()}, 8, synchronous=True) is None


def run(job, devices, rate, **fields):
    given = {"group": "g", "uid": job, "created": job, "on_gpus": False, "finished": True} | fields
    return group.Run(job=job, devices=devices, examples_per_second=rate, **given)


def test_the_baseline_is_the_latest_of_the_smallest_in_any_order():
    for order in permutations([run("a", 1, 90), run("b", 1, 100), run("c", 2, 150), run("d", 1, None)]):
        baseline = None
        for each in order:
            baseline = each if group.replaces(each, baseline) else baseline
        assert baseline.job == "b"
        assert not any(group.replaces(each, baseline) for each in order)


@pytest.mark.parametrize(
    ("rate", "finished", "recorded"), [(103, False, False), (110, False, True), (103, True, True)]
)
def test_a_running_baseline_is_recorded_again_when_it_moves_or_ends(rate, finished, recorded):
    assert group.replaces(run("a", 1, rate, finished=finished), run("a", 1, 100, finished=False)) == recorded


@pytest.mark.parametrize(
    ("other", "efficiency", "said"),
    [
        (run("b", 8, 600), 0.75, "3.00x the examples/s of a, on 4x its devices"),
        (run("b", 8, 600, gradient_bytes=5000), None, "the models differ"),
        (run("b", 8, 600, on_gpus=True), None, "GPUs"),
        (run("b", 8, None), None, "spec.batchSize"),
        (run("b", 1, 100), None, "as small"),
    ],
)
def test_comparing_with_the_baseline(other, efficiency, said):
    result = group.compare(other, run("a", 2, 200, gradient_bytes=1000))
    assert (result.efficiency, said in result.message) == (efficiency, True)
