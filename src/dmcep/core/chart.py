"""Line and scatter charts as SVG text."""

import math
from collections.abc import Sequence
from html import escape

COLOURS = ("#1f6feb", "#d9480f", "#2b8a3e", "#862e9c", "#0b7285", "#a61e4d")
GRAY, RED = "#868e96", "#c92a2a"
Point = tuple[float, float]
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 14, 28, 40
_LETTER_PX, _LINE_PX = 6.4, 14


class Axis:
    """From `low` to `high`, with round ticks."""

    def __init__(self, label: str, low: float, high: float, logarithmic: bool = False) -> None:
        self.label, self.low, self.high = label, low, high if high > low else low + 1
        self._scale = math.log if logarithmic else float

    def share(self, value: float) -> float:
        low, high = self._scale(self.low), self._scale(self.high)
        return (self._scale(min(max(value, self.low), self.high)) - low) / (high - low)

    def ticks(self, most: int) -> list[float]:
        rounds = [digit * 10.0**power for power in range(-6, 9) for digit in (1, 2, 5)]
        inside = [value for value in rounds if self.low <= value <= self.high]
        if self._scale is math.log and len(inside) > 2:
            return inside
        step = next(each for each in rounds if (self.high - self.low) / each <= most)
        return [
            n * step for n in range(math.ceil(self.low / step), int(self.high / step + 1e-9) + 1)
        ]


class Chart:
    def __init__(self, title: str, x: Axis, y: Axis, width: int = 860, height: int = 440) -> None:
        self.title, self.x, self.y, self.width, self.height = title, x, y, width, height
        self._marks: list[str] = []
        self._labelled: list[tuple[float, float, float]] = []
        self._legend_px = float(width - _RIGHT)

    def line(self, points: Sequence[Point], colour: str, dashed: bool = False) -> None:
        path = " ".join("{:.1f},{:.1f}".format(*self._place(point)) for point in points)
        dashes = ' stroke-dasharray="5 4"' * dashed
        self._marks.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.8"{dashes}/>'
        )

    def span(self, start: float, end: float, colour: str) -> None:
        """A band over the chart's whole height, wide enough to see however short it is."""
        (left, top), (right, bottom) = map(self._place, ((start, self.y.high), (end, self.y.low)))
        self._marks.append(
            f'<rect x="{min(left, right):.1f}" y="{top}" width="{max(abs(right - left), 1.5):.1f}" '
            f'height="{bottom - top}" fill="{colour}" opacity=".3"/>'
        )

    def dot(self, point: Point, colour: str, tip: str, filled: bool = True) -> None:
        x, y = self._place(point)
        self._marks.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4.5" fill="{colour if filled else "#fff"}" '
            f'stroke="{colour}" stroke-width="1.8"><title>{escape(tip)}</title></circle>'
        )

    def label(self, point: Point, text: str, colour: str) -> None:
        """Above the point, or as much higher or lower as it takes to clear the other labels."""
        (x, y), half = self._place(point), len(text) * _LETTER_PX / 2
        x = min(max(x, _LEFT + half), self.width - half)
        heights = [y + 4 + _LINE_PX * side * n for n in range(1, 9) for side in (-1, 1)]
        y = min(heights, key=lambda height: self._clashes(x, height, half))
        self._labelled.append((x, y, half))
        self._marks.append(_text(x, y, text, "middle", colour))

    def legend(self, text: str, colour: str) -> None:
        self._marks.append(_text(self._legend_px, 16, text, "end", colour))
        self._legend_px -= len(text) * _LETTER_PX + 16

    def svg(self) -> str:
        bottom, right = self.height - _BOTTOM, self.width - _RIGHT
        frame = [_text(_LEFT, 16, self.title, "start", "#1d2433", ' font-weight="600"')]
        for value in self.x.ticks(self.width // 90):
            x = self._place((value, self.y.low))[0]
            frame += [_rule(x, _TOP, x, bottom), _text(x, bottom + 15, f"{value:.9g}", "middle")]
        for value in self.y.ticks(self.height // 55) if self.y.label else []:
            y = self._place((self.x.low, value))[1]
            frame += [_rule(_LEFT, y, right, y), _text(_LEFT - 6, y + 4, f"{value:.9g}", "end")]
        frame.append(_text((_LEFT + right) / 2, self.height - 6, self.x.label, "middle"))
        turned = ' transform="rotate(-90)"'
        frame.append(_text(-(_TOP + bottom) / 2, 13, self.y.label, "middle", extra=turned))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {self.height}" '
            f'width="{self.width}" height="{self.height}" font-family="sans-serif" font-size="12" '
            f'role="img" aria-label="{escape(self.title)}">'
            f'<rect width="100%" height="100%" fill="#fff"/>{"".join(frame + self._marks)}</svg>'
        )

    def _place(self, point: Point) -> Point:
        across, up = self.width - _LEFT - _RIGHT, self.height - _TOP - _BOTTOM
        return _LEFT + self.x.share(point[0]) * across, _TOP + (1 - self.y.share(point[1])) * up

    def _clashes(self, x: float, y: float, half: float) -> bool:
        return not _TOP + 8 < y < self.height - _BOTTOM or any(
            abs(x - other_x) < half + other_half and abs(y - other_y) < _LINE_PX - 1
            for other_x, other_y, other_half in self._labelled
        )


def _text(x: float, y: float, text: str, anchor: str, fill: str = "#555", extra: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{fill}"{extra}>{escape(text)}</text>'


def _rule(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="#e2e5ea"/>'
