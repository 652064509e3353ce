"""What a study found, as `disttrain study --output json` prints it."""

from enum import StrEnum

from disttrain.spec.model import Json, Model
from disttrain.spec.report import Failure, Finding


class Axis(StrEnum):
    """What the sizes count."""

    WORKERS = "workers"
    GPUS = "gpus"

    def spell(self, size: int) -> str:
        noun = "worker" if self is Axis.WORKERS else "GPU"
        return f"one {noun}" if size == 1 else f"{size} {noun}s"


class Ending(StrEnum):
    STEADY = "steady"
    TIME_LIMIT = "time limit"
    FINISHED = "finished"
    """The script ended by itself first."""
    FAILED = "failed"


class Trial(Model):
    size: int
    devices: int
    setting: str
    """What to write in the manifest for this size."""
    ending: Ending
    failure: Failure | None = None
    steps: int = 0
    examples_per_step: float | None = None
    examples_per_second: float | None = None
    margin: float | None = None
    """Half the width of the rate's 95% interval, as a share of it."""
    speed_up: float | None = None
    """The rate over that of the smallest trial that has one."""
    efficiency: float | None = None
    relative_margin: float | None = None
    """The same as `margin`, for speed-up and efficiency."""
    exchange: str
    budget: dict[str, float] | None = None
    findings: list[Finding] = []


class Forecast(Model):
    size: int
    devices: int
    examples_per_second: float
    low: float
    high: float
    speed_up: float
    efficiency: float


class Recommendation(Model):
    size: int
    exchange: str
    examples_per_second: float
    measured: bool
    """False where the rate is a trial's times the gain expected of another exchange method."""
    advice: str
    reasons: list[str]


class Study(Model):
    format: int = 1
    name: str
    strategy: str
    axis: Axis
    trials: list[Trial]
    forecasts: list[Forecast] = []
    recommendation: Recommendation | None = None
    notes: list[str] = []

    @property
    def measured(self) -> list[Trial]:
        """The trials that have a rate. The first is the baseline."""
        return [trial for trial in self.trials if trial.examples_per_second]

    def to_document(self) -> Json:
        return self.model_dump(mode="json", by_alias=True)
