"""Line and scatter charts in SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from dmcep.reports.page import render

COLOURS = ("#1f6feb", "#d9480f", "#2b8a3e", "#862e9c", "#0b7285", "#a61e4d")
GRAY, RED = "#868e96", "#c92a2a"
Point = tuple[float, float]
_LETTER_PX, _LINE_PX = 7.2, 14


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


@dataclass(frozen=True)
class Chart:
    """Marks are kept in the axes' units, so that it can be laid out at any width."""

    title: str
    x: Axis
    y: Axis
    width: int = 860
    height: int = 440
    lines: list[tuple[Sequence[Point], str, bool]] = field(default_factory=list)
    spans: list[tuple[Point, str]] = field(default_factory=list)
    dots: list[tuple[Point, str, str, bool]] = field(default_factory=list)
    labels: list[tuple[Point, str, str]] = field(default_factory=list)
    legends: list[tuple[str, str]] = field(default_factory=list)

    def line(self, points: Sequence[Point], colour: str, dashed: bool = False) -> None:
        self.lines.append((points, colour, dashed))

    def span(self, start: float, end: float, colour: str) -> None:
        """A band over the chart's whole height, wide enough to see however short it is."""
        self.spans.append(((start, end), colour))

    def dot(self, point: Point, colour: str, tip: str, filled: bool = True) -> None:
        self.dots.append((point, colour, tip, filled))

    def label(self, point: Point, text: str, colour: str) -> None:
        self.labels.append((point, text, colour))

    def legend(self, text: str, colour: str) -> None:
        self.legends.append((text, colour))

    def svg(self, width: int | None = None) -> str:
        return render("chart.svg", chart=replace(self, width=width or self.width))

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """The plot's left, top, right and bottom, in pixels."""
        return 52, 28 + _LINE_PX * len(self.legends), self.width - 24, self.height - 40

    def across(self, value: float) -> float:
        left, _, right, _ = self.frame
        return round(left + self.x.share(value) * (right - left), 1)

    def down(self, value: float) -> float:
        _, top, _, bottom = self.frame
        return round(bottom - self.y.share(value) * (bottom - top), 1)

    def fitted(self, text: str) -> str:
        """Without its middle, if it is wider than the chart."""
        most = int((self.width - 30) / _LETTER_PX)
        return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"

    def placed_labels(self) -> Iterator[tuple[float, float, str, str]]:
        """Each above its point, or as much higher or lower as it takes to clear other marks."""
        left, top, _, bottom = self.frame
        taken = [(self.across(x), self.down(y) + 4, 5.0) for (x, y), *_ in self.dots]
        for (across, up), text, colour in self.labels:
            half, level = len(text := self.fitted(text)) * _LETTER_PX / 2, self.down(up) + 4
            x = min(max(self.across(across), left + half), self.width - half)
            near = [y for other, y, reach in taken if abs(x - other) < half + reach]
            heights = [level + _LINE_PX * side * n for n in range(1, 9) for side in (-1, 1)]
            free = (y for y in heights if all(abs(y - other) >= _LINE_PX - 1 for other in near))
            y = next((y for y in free if top + 8 < y < bottom), heights[0])
            taken.append((x, y, half))
            yield x, y, text, colour
