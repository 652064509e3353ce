"""The geometry of the pages' charts. The templates draw it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil, floor, log, log10
from typing import ClassVar, NamedTuple

from disttrain.spec.signals import PHASES
from disttrain.study import wording
from disttrain.study.result import Study

_LEAST_TICK_GAP = 44
_HEADROOM = 1.15
"""Above the highest figure. The ideal may leave the plot, so that it does not flatten the rest."""


class Mark(NamedTuple):
    x: float
    y: float
    top: float
    bottom: float
    label: str


@dataclass(frozen=True)
class Plot:
    WIDTH: ClassVar = 480
    HEIGHT: ClassVar = 300
    LEFT: ClassVar = 58
    RIGHT: ClassVar = 468
    TOP: ClassVar = 12
    BOTTOM: ClassVar = 256

    title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    ideal: list[tuple[float, float]]
    measured: list[Mark]
    forecast: list[Mark]

    @property
    def beyond(self) -> list[Mark]:
        """The last measured mark, and the forecasts that continue from it."""
        return [self.measured[-1], *(each for each in self.forecast if each.x > self.measured[-1].x)]


class _Figure(NamedTuple):
    size: int
    value: float
    low: float
    high: float
    ideal: float

    def over_ideal(self) -> "_Figure":
        return _Figure(self.size, self.value / self.ideal, self.low / self.ideal, self.high / self.ideal, 1)


def scaling_plots(study: Study) -> list[Plot]:
    """Throughput and efficiency against size; none unless two sizes have a rate."""
    trials = study.measured
    if len(trials) < 2:
        return []
    a_device = (trials[0].examples_per_second or 0) / trials[0].devices
    measured = []
    for each in trials:
        rate, margin = each.examples_per_second or 0, min(each.margin or 0, 1)
        measured.append(
            _Figure(each.size, rate, rate * (1 - margin), rate * (1 + margin), a_device * each.devices)
        )
    forecast = [
        _Figure(each.size, each.examples_per_second, each.low, each.high, a_device * each.devices)
        for each in study.forecasts
    ]
    shares = [[each.over_ideal() for each in figures] for figures in (measured, forecast)]
    return [
        _plot("Examples a second", measured, forecast, wording.rate, _HEADROOM),
        _plot("Efficiency", shares[0], shares[1], "{:.0%}".format, 1.05),
    ]


def _plot(
    title: str,
    measured: Sequence[_Figure],
    forecast: Sequence[_Figure],
    spell: Callable[[float], str],
    headroom: float,
) -> Plot:
    figures = sorted([*measured, *forecast])
    levels = _round_levels(max(each.high for each in figures) * headroom)
    first, last = figures[0].size, figures[-1].size

    def x(size: int) -> float:
        """Logarithmic, or the forecasts would squeeze the sizes that were run into a corner."""
        along = log(size / first) / log(last / first)
        return round(Plot.LEFT + (Plot.RIGHT - Plot.LEFT) * (0.06 + 0.88 * along), 1)

    def y(value: float) -> float:
        return round(Plot.BOTTOM - (Plot.BOTTOM - Plot.TOP) * value / levels[-1], 1)

    labelled = [first]
    for each in figures:
        labelled += [each.size] * (x(each.size) - x(labelled[-1]) >= _LEAST_TICK_GAP)

    def mark(each: _Figure) -> Mark:
        value = wording.rough(each.value) if each in forecast else each.value
        label = spell(value) if each.size in labelled else ""
        return Mark(x(each.size), y(each.value), y(each.high), y(each.low), label)

    return Plot(
        title=title,
        x_ticks=[(x(size), str(size)) for size in labelled],
        y_ticks=[(y(each), spell(each)) for each in levels],
        ideal=[(x(each.size), y(each.ideal)) for each in figures],
        measured=list(map(mark, measured)),
        forecast=list(map(mark, forecast)),
    )


def _round_levels(highest: float) -> list[float]:
    """From 0 to at least `highest`, in at most six steps of 1, 2 or 5 times a power of ten."""
    power = 10.0 ** floor(log10(highest / 6))
    step = next(each * power for each in (1, 2, 5, 10) if 6 * each * power >= highest)
    return [number * step for number in range(ceil(highest / step) + 1)]


class Segment(NamedTuple):
    phase: str
    start: float
    share: float


class BudgetChart(NamedTuple):
    bars: dict[str, list[Segment]]
    phases: list[str]
    """Those that can be seen in some bar."""


def budget_chart(budgets: Mapping[str, Mapping[str, float] | None]) -> BudgetChart:
    bars = {}
    for label, budget in budgets.items():
        if budget and (total := sum(budget.values())):
            shares = {phase: budget[phase] / total for phase in PHASES if budget.get(phase)}
            bars[label] = list(
                map(Segment, shares, accumulate(shares.values(), initial=0.0), shares.values())
            )
    seen = {each.phase for bar in bars.values() for each in bar if each.share >= 0.005}
    return BudgetChart(bars, [each for each in PHASES if each in seen])
