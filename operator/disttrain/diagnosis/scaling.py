"""The scaling model: a rate with its uncertainty, efficiency, and a forecast for sizes that were not run.

Pure. Every rate is the whole job's examples a second: steps cannot be compared across sizes, because the
examples in a step change with the size. Where the measurements cannot support a figure, there is none.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import hypot, log2, sqrt
from typing import NamedTuple

MIN_READINGS = 3
_LEAST_MARGIN = 0.02
"""Two runs of one size differ by at least this, however even each of them is."""
_WORST_FIT = 0.15
"""No forecast rests on a measurement that is less certain than this, or that its curve misses by more."""


class Reading(NamedTuple):
    rate: float
    seconds: float


@dataclass(frozen=True)
class Rate:
    value: float
    margin: float | None = None
    """Half the width of its 95% interval, as a share of the value. None where it cannot be told."""


def mean_rate(readings: Sequence[Reading]) -> Rate:
    """The rate over consecutive stretches of one run, with a margin from their spread."""
    seconds, count = sum(reading.seconds for reading in readings), len(readings)
    mean = sum(reading.rate * reading.seconds for reading in readings) / seconds
    if count < MIN_READINGS or not mean:
        return Rate(mean)
    error = hypot(*((reading.rate - mean) * reading.seconds for reading in readings)) / seconds
    return Rate(mean, _student(count - 1) * error * sqrt(count / (count - 1)) / mean)


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t, to within 1% from 2 degrees of freedom on."""
    return 1.96 + 2.4 / freedom + 3 / freedom**2 + 3 / freedom**3


def speed_up(rate: Rate, baseline: Rate) -> Rate:
    if rate.margin is None or baseline.margin is None:
        return Rate(rate.value / baseline.value)
    return Rate(rate.value / baseline.value, hypot(rate.margin, baseline.margin))


def efficiency(rate: float, devices: int, baseline_rate: float, baseline_devices: int) -> float:
    """The rate of one device, over the rate of one device in the baseline."""
    return (rate / devices) / (baseline_rate / baseline_devices)


class Prediction(NamedTuple):
    rate: float
    low: float
    high: float


def forecast(
    measured: Mapping[int, Rate],
    size: int,
    *,
    synchronous: bool,
    overlaps: bool = False,
    keeps_batch: bool = False,
) -> Prediction | None:
    """The rate at `size`, from the rates at other sizes. None where they are too few, noisy or irregular.

    The simplest curve that passes within the margins gives the rate. The range also covers every other curve
    that does and each measurement being off by its margin, and widens with every doubling beyond the largest.

    `overlaps` says that gradients travel during the backward pass, and `keeps_batch` that the global batch is
    the same at every size.
    """
    if len(measured) < 2 or size < min(measured):
        return None
    costs = {n: n / rate.value for n, rate in measured.items()}
    margins = {n: max(rate.margin or 0, _LEAST_MARGIN) for n, rate in measured.items()}
    if max(margins.values()) > _WORST_FIT:
        return None
    shapes: list[Sequence[_Term]] = list(_SYNCHRONOUS if synchronous else _ASYNCHRONOUS)
    if synchronous and overlaps:
        growth = _per_peer if keeps_batch else _ring
        shapes[1:1] = [(_own, growth), (_own, growth, _hidden)]
    curves = [curve for shape in shapes if (curve := _fit(shape, costs))]

    def miss(curve: _Curve) -> float:
        """How far the curve misses the measurements, in multiples of their margins."""
        return max(abs(curve.cost(n) / costs[n] - 1) / margins[n] for n in costs)

    close = [curve for curve in curves if miss(curve) <= 1] or [min(curves, key=miss)]
    error = max(abs(close[0].cost(n) / costs[n] - 1) for n in costs)
    if error > _WORST_FIT:
        return None
    refits = (_fit(shape, nudged) for nudged in _nudged(costs, margins) for shape in shapes)
    rates = [size / curve.cost(size) for curve in [*close, *(c for c in refits if c and miss(c) <= 1.001)]]
    slack = (1 + max(error, _LEAST_MARGIN)) ** (1 + max(log2(size / max(measured)), 0))
    return Prediction(rates[0], min(rates) / slack, max(rates) * slack)


# A curve gives the worker-seconds that an example costs at size n: its own work, plus some of these terms.
_Term = Callable[[int], float]


def _own(n: int) -> float:
    return 1


def _ring(n: int) -> float:
    """In a ring all-reduce each worker sends this share of the gradients, twice."""
    return (n - 1) / n


def _per_peer(n: int) -> float:
    """A hop for each peer, a queue at a shared server, or a fixed global batch cut ever smaller."""
    return n - 1


def _remote(n: int) -> float:
    """A fixed cost from two workers on, once the variables have moved to a ps."""
    return n > 1


def _hidden(n: int) -> float:
    """The part of the link's time that passes during the backward pass, and so costs nothing."""
    return -(n > 1)


_SYNCHRONOUS = ((_own,), (_own, _ring), (_own, _per_peer), (_own, _ring, _per_peer))
_ASYNCHRONOUS = ((_own,), (_own, _per_peer), (_own, _remote), (_own, _remote, _per_peer))


class _Curve(NamedTuple):
    terms: Sequence[_Term]
    weights: Sequence[float]

    def cost(self, n: int) -> float:
        return sum(weight * term(n) for term, weight in zip(self.terms, self.weights, strict=True))


def _nudged(costs: Mapping[int, float], margins: Mapping[int, float]) -> Iterator[dict[int, float]]:
    for n in costs:
        for sign in (-1, 1):
            yield {**costs, n: costs[n] * (1 + sign * margins[n])}


def _fit(terms: Sequence[_Term], costs: Mapping[int, float]) -> _Curve | None:
    """Fits by least squares of the relative error. None if the fit is underdetermined, or a term negative."""
    # Gram-Schmidt: with three terms at most, that is not worth NumPy's weight in the operator's image.
    target = [1.0] * len(costs)
    basis: list[tuple[list[float], list[float]]] = []
    weights = [0.0] * len(terms)
    for place, term in enumerate(terms):
        column = [term(n) / cost for n, cost in costs.items()]
        recipe, length = [float(count == place) for count in range(len(terms))], hypot(*column)
        for other, other_recipe in basis:
            along = _projection(column, other)
            column, recipe = _plus(column, -along, other), _plus(recipe, -along, other_recipe)
        if hypot(*column) <= 1e-9 * length:
            return None
        basis.append((column, recipe))
        weights = _plus(weights, _projection(target, column), recipe)
    return _Curve(terms, weights) if weights[0] > 0 and min(weights) >= 0 else None


def _projection(vector: Sequence[float], onto: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(vector, onto, strict=True)) / hypot(*onto) ** 2


def _plus(vector: Sequence[float], times: float, other: Sequence[float]) -> list[float]:
    return [a + times * b for a, b in zip(vector, other, strict=True)]
