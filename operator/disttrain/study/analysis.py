"""From the trials to the study: speed-up and efficiency against the smallest, forecasts, and advice."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf, isclose

from disttrain.diagnosis import scaling
from disttrain.diagnosis.scaling import Rate
from disttrain.study import advice
from disttrain.study.result import Ending, Forecast, Study, Trial


def conclude(study: Study, unrun: Mapping[int, int], *, synchronous: bool, min_efficiency: float) -> None:
    """Fills in all that follows from `study.trials`. `unrun` has the devices of each size to forecast."""
    measured = study.measured
    if len(measured) > 1:
        for trial in measured:
            _compare(trial, measured[0])
        study.forecasts = list(_forecasts(measured, unrun, synchronous))
        study.recommendation = advice.recommend(study, min_efficiency)
        if study.recommendation is None:
            study.notes.insert(0, "Inconclusive: the rates vary too much to choose a size.")
        if missing := unrun.keys() - {forecast.size for forecast in study.forecasts}:
            study.notes.append(
                f"There is no forecast for {', '.join(map(str, sorted(missing)))}: "
                "the measured rates are too noisy or irregular, or it is below them all."
            )
    else:
        study.notes.insert(0, "Inconclusive: a comparison needs examples/s at two sizes at least.")
    study.notes += _caveats(study)


def _rate(trial: Trial) -> Rate:
    return Rate(trial.examples_per_second or 0, trial.margin)


def _compare(trial: Trial, baseline: Trial) -> None:
    ratio = scaling.speed_up(_rate(trial), _rate(baseline))
    trial.speed_up = ratio.value
    trial.efficiency = scaling.efficiency(ratio.value, trial.devices, 1, baseline.devices)
    trial.relative_margin = None if trial is baseline else ratio.margin


def _forecasts(measured: Sequence[Trial], unrun: Mapping[int, int], synchronous: bool) -> Iterator[Forecast]:
    rates, baseline = {trial.size: _rate(trial) for trial in measured}, measured[0]
    largest = measured[-1]
    traits = {
        "synchronous": synchronous,
        "overlaps": largest.exchange in ("exact", "fp16", "auto"),
        "keeps_batch": isclose(
            largest.examples_per_step or 0, baseline.examples_per_step or inf, rel_tol=0.1
        ),
    }
    for size, devices in sorted(unrun.items()):
        if predicted := scaling.forecast(rates, size, **traits):
            speed_up = predicted.rate / _rate(baseline).value
            yield Forecast(
                size=size,
                devices=devices,
                examples_per_second=predicted.rate,
                low=predicted.low,
                high=predicted.high,
                speed_up=speed_up,
                efficiency=scaling.efficiency(speed_up, devices, 1, baseline.devices),
            )


def _caveats(study: Study) -> Iterator[str]:
    for trial in study.trials:
        where = f"With {study.axis.spell(trial.size)}"
        if trial.failure:
            continue
        if not trial.examples_per_second:
            yield (
                f"{where} there is no figure: too few steps were taken, or their examples are unknown. "
                "Raise --trial-seconds or the script's steps, or set spec.batchSize."
            )
        elif trial.margin is None:
            yield f"{where} the rate has no margin: the trial was too short, or its rate is from the log."
        elif trial.ending is Ending.TIME_LIMIT:
            yield f"{where} the rate had not settled by the time limit. Raise --trial-seconds."
        if any(finding.code == "DuplicatedData" for finding in trial.findings):
            yield f"{where} devices train on the same examples, so examples/s overstates the progress."
