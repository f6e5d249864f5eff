"""The curve of size against KL divergence, as inline SVG."""

import math

from ..core.report import Curve
from ..system.terminal import size_text
from .markup import Markup, table, tag

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 480, 270, 56, 34, 14, 28
_LEAST_KL = 1e-7


def curve_figure(curve: Curve, result: tuple[int, float] | None) -> Markup:
    """`result` is the size and KL of the model that was written."""
    line = [(point.file_bytes, math.log10(max(point.kl, _LEAST_KL))) for point in curve.points]
    marked = [(result[0], math.log10(max(result[1], _LEAST_KL)))] if result else []
    sizes, logs = [size for size, _ in line + marked], [log for _, log in line + marked]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1

    def x(size: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * (size - min(sizes)) / max(max(sizes) - min(sizes), 1), 1)

    def y(log: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (high - log) / (high - low), 1)

    shapes = []
    for power in range(low, high + 1):
        shapes.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(power), y2=y(power)))
        shapes.append(tag("text", f"{10.0**power:g}", x=_LEFT - 10, y=y(power) + 4, text_anchor="end"))
    for size in (min(sizes) + (max(sizes) - min(sizes)) * step / 3 for step in range(4)):
        shapes.append(tag("text", size_text(size), x=x(size), y=_HEIGHT - 6, text_anchor="middle"))
    shapes.append(tag("polyline", points=" ".join(f"{x(size)},{y(log)}" for size, log in line)))
    shapes += [tag("circle", cx=x(size), cy=y(log), r=4) for size, log in line]
    for size, log in marked:
        side = 1 if x(size) < _WIDTH * 0.7 else -1
        shapes.append(tag("circle", cx=x(size), cy=y(log), r=6, class_="result"))
        shapes.append(
            tag("text", "this model", x=x(size) + 10 * side, y=y(log) - 8, text_anchor="start" if side > 0 else "end")
        )
    chart = tag("svg", shapes, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="KL divergence against size")
    return tag("div", chart, table(*curve.cells()), class_="pair")
