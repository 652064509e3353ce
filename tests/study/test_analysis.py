import pytest

from disttrain.spec.report import Failure, Finding
from disttrain.study import wording
from disttrain.study.result import Ending
from tests.harness.studies import study, trial


def low_rank(gain):
    return [Finding(code="NetworkBound", evidence="", fix="", gain=gain, exchange="lowRank")]


def test_the_table_has_margins_and_labels_a_forecast():
    assert wording.rows(study(trial(1, 100), trial(2, 150, margin=0.03))) == [
        (1, 1, "100 ± 1.0%", "1.00x", "100%", "steady"),
        (2, 2, "150 ± 3.0%", "1.50x ± 0.05", "75% ± 2", "steady"),
        (8, 8, "505 (209 to 561)", "5.1x (2.1 to 5.6)", "63% (26 to 70)", "forecast"),
    ]


@pytest.mark.parametrize(
    ("larger", "advice", "reason"),
    [
        ([trial(2, 195), trial(4, 385)], "Use 4 workers with exchange method native.", "8 workers is 96%"),
        (
            [trial(2, 180), trial(4, 220)],
            "Use 2 workers with exchange method native.",
            "4 workers measured 2.20x",
        ),
        ([trial(2, 170, findings=low_rank(1.15))], "Use 2 workers with exchange method native.", "1.70x"),
        ([trial(2, 59)], "Use one worker.", "No larger size"),
        ([trial(2, 20, margin=0.6)], "Use one worker.", "No larger size"),
        ([trial(2, 60, findings=low_rank(1.5))], "Use one worker.", "No larger size"),
        (
            [trial(2, 110, findings=low_rank(1.7))],
            "Use 2 workers with exchange method lowRank.",
            "an estimate",
        ),
        (
            [trial(2, 110, findings=low_rank(9))],
            "Use 2 workers with exchange method lowRank.",
            "about 2.0x",
        ),
        (
            [trial(2, 160), trial(4, 240, findings=low_rank(1.5))],
            "Use 4 workers with exchange method lowRank.",
            "To stay with native, use 2 workers: it measured 1.60x",
        ),
    ],
)
def test_the_recommendation(larger, advice, reason):
    recommendation = study(trial(1, 100), *larger).recommendation
    assert recommendation.advice == advice
    assert reason in " ".join(recommendation.reasons)
    assert recommendation.measured == ("lowRank" not in advice)


@pytest.mark.parametrize("keeps_batch", [False, True])
def test_the_forecast_allows_for_an_exchange_that_overlaps_the_backward_pass(keeps_batch):
    def examples(size):
        return 32 if keeps_batch else 32 * size

    def rate(size):
        compute = 0.3 * examples(size) / (32 * size)
        return examples(size) / max(compute, compute / 3 + 0.6 * (size - 1) / size)

    trials = (trial(n, rate(n), exchange="exact", examples_per_step=examples(n)) for n in (1, 2, 3))
    (forecast,) = study(*trials).forecasts
    assert forecast.examples_per_second == pytest.approx(rate(8))


def test_the_baseline_is_the_smallest_trial_that_has_a_rate():
    failed = trial(1, None, ending=Ending.FAILED, failure=Failure(reason="Error", message=""))
    result = study(failed, trial(2, 100), trial(4, 160))
    assert [each.efficiency for each in result.trials] == [None, 1, 0.8]


def test_noisy_rates_give_neither_advice_nor_a_forecast():
    result = study(trial(1, 100), trial(2, 90, margin=0.9))
    assert (result.recommendation, result.forecasts) == (None, [])
    assert result.notes[0].startswith("Inconclusive")


def test_unknown_examples_give_no_figure():
    result = study(trial(1, None), trial(2, None))
    assert (result.recommendation, result.forecasts, result.trials[1].speed_up) == (None, [], None)
    assert result.notes[0].startswith("Inconclusive")
    assert "spec.batchSize" in result.notes[1]


def test_nothing_beyond_a_size_that_failed_is_suggested():
    failed = trial(4, None, ending=Ending.FAILED, failure=Failure(reason="Stalled", message=""))
    *_, last = study(trial(1, 100), trial(2, 199), failed).recommendation.reasons
    assert last == "The trial with 4 workers failed; cure that before you try more."


def test_a_forecast_has_three_digits():
    assert wording.rows(study(trial(1, 12_345), trial(2, 24_690)))[-1].rate.startswith("98,800 (")
