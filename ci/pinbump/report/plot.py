"""Where a chart's points and labels go in an SVG drawing."""

from dataclasses import dataclass
from typing import NamedTuple

from pinbump.model.values import Chart

_WIDTH, _HEIGHT = 480, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 465, 30, 140
_NOT_FINITE = 10  # the height of NaN and the infinities, above all numbers


class Point(NamedTuple):
    x: float
    old: float
    new: float
    parts: bool


class Label(NamedTuple):
    x: float
    y: float
    anchor: str
    text: str


@dataclass(frozen=True)
class Drawing:
    along: str
    points: list[Point]
    labels: list[Label]
    axes: str = f"M{_LEFT - 10} 0V{_BOTTOM + 10}H{_WIDTH}"
    width: int = _WIDTH
    height: int = _HEIGHT


def drawn(chart: Chart) -> Drawing:
    values = [each for each in (*chart.old, *chart.new) if each is not None]
    xs, ys = ((min(each, default=0), max(each, default=0)) for each in (chart.x, values))

    def height(value: float | None) -> float:
        return _NOT_FINITE if value is None else _scaled(value, ys, _BOTTOM, _TOP)

    points = [
        Point(_scaled(x, xs, _LEFT, _RIGHT), height(old), height(new), old != new)
        for x, old, new in zip(chart.x, chart.old, chart.new, strict=False)
    ]
    labels = [Label(_scaled(x, xs, _LEFT, _RIGHT), _HEIGHT - 5, "middle", f"{x:.4g}") for x in sorted({*xs})]
    labels += [Label(_LEFT - 15, height(y) + 4, "end", f"{y:.6g}") for y in sorted({*ys})]
    if None in (*chart.old, *chart.new):
        labels.append(Label(_LEFT - 15, _NOT_FINITE + 4, "end", "not finite"))
    return Drawing(chart.along, points, labels)


def _scaled(value: float, ends: tuple[float, float], start: float, end: float) -> float:
    low, high = ends
    return round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)
