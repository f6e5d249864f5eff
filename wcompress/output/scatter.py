"""Models as labelled points with their intervals, as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .markup import Markup, tag

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 300, 62, 36, 14, 46
_LONGEST_NAME, _LINE = 24, 14  # characters, and the height of a label


@dataclass(frozen=True)
class Spot:
    name: str
    x: tuple[float, float, float]  # the figure between the ends of its interval
    y: tuple[float, float, float]
    is_original: bool = False


@dataclass(frozen=True)
class Axis:
    title: str
    text: Callable[[float], str]
    starts_at_zero: bool = False

    def ticks(self, values: Sequence[float]) -> list[float]:
        """Round numbers that enclose the values."""
        low, high = min(0, *values) if self.starts_at_zero else min(values), max(values)
        span = high - low or abs(high) or 1
        power = 10.0 ** math.floor(math.log10(span / 4))
        step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5)
        first = math.floor(low / step)
        return [step * count for count in range(first, max(math.ceil(high / step), first + 1) + 1)]


def scatter(spots: Sequence[Spot], across: Axis, up: Axis) -> Markup:
    xs, ys = (
        across.ticks([each for spot in spots for each in spot.x]),
        up.ticks([each for spot in spots for each in spot.y]),
    )

    def x(value: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * (value - xs[0]) / (xs[-1] - xs[0]), 1)

    def y(value: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (ys[-1] - value) / (ys[-1] - ys[0]), 1)

    shapes = [tag("text", across.title, x=(_LEFT + _WIDTH - _RIGHT) / 2, y=_HEIGHT - 4, text_anchor="middle")]
    for tick in ys:
        shapes.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(tick), y2=y(tick)))
        shapes.append(tag("text", up.text(tick), x=_LEFT - 10, y=y(tick) + 4, text_anchor="end"))
    shapes += [tag("text", across.text(tick), x=x(tick), y=_HEIGHT - 26, text_anchor="middle") for tick in xs]
    labelled: list[tuple[float, float]] = []
    for spot in sorted(spots, key=lambda spot: -spot.y[1]):
        (left, at_x, right), (below, at_y, above) = map(x, spot.x), map(y, spot.y)
        shapes.append(tag("path", d=f"M{left} {at_y}H{right}M{at_x} {below}V{above}", class_="interval"))
        shapes.append(tag("circle", tag("title", spot.name), cx=at_x, cy=at_y, r=5, class_="result" * spot.is_original))
        side, line = 1 if at_x < _WIDTH * 0.65 else -1, max(at_y - 7, _TOP)
        line = max([line, *(taken + _LINE for place, taken in labelled if abs(place - at_x) < 130)])
        labelled.append((at_x, line))
        name = spot.name if len(spot.name) <= _LONGEST_NAME else f"…{spot.name[1 - _LONGEST_NAME :]}"
        shapes.append(
            tag("text", name, x=at_x + 9 * side, y=line, text_anchor="start" if side > 0 else "end", class_="name")
        )
    title = f"{up.title} against {across.title}"
    chart = tag("svg", shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("h3", title[0].upper() + title[1:] if up.title.islower() else title), chart)
