"""Studies for tests, concluded from rates that the test gives."""

from disttrain.study import analysis
from disttrain.study.result import Axis, Ending, Study, Trial


def trial(size, rate, **fields) -> Trial:
    given = {"setting": f"`size: {size}`", "ending": Ending.STEADY, "margin": 0.01, "exchange": "native"}
    return Trial(size=size, devices=size, examples_per_second=rate, **given | fields)


def study(*trials, name="job") -> Study:
    result = Study(name=name, strategy="MultiWorkerMirrored", axis=Axis.WORKERS, trials=list(trials))
    analysis.conclude(result, {8: 8}, synchronous=True, min_efficiency=0.7)
    return result
