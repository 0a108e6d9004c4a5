"""The charts that the compression report and the benchmark report share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dmcep.reports.chart import COLOURS, GRAY, RED, Axis, Chart

_POINTS_SHOWN = 6
"""A model further below the budget sits on the chart's edge, or it would flatten the rest."""


@dataclass(frozen=True)
class Contender:
    label: str
    fps: float
    map50_95: float
    kept: bool = True


def trade_chart(
    title: str, groups: Mapping[str, Sequence[Contender]], max_drop: float, fps_label: str
) -> Chart:
    """mAP against FPS. The budget hangs from the first contender, and each group has a frontier."""
    everyone = [each for group in groups.values() for each in group]
    rates, scores = [x.fps for x in everyone], [100 * x.map50_95 for x in everyone]
    floor = scores[0] - max_drop
    lowest = min([floor, *(100 * x.map50_95 for x in everyone if x.kept)])
    low, high = max(min(*scores, floor), lowest - _POINTS_SHOWN), max(*scores, floor)
    margin = 0.15 * (high - low) + 0.2
    x = Axis(fps_label, min(rates) / 1.25, max(rates) * 1.25, logarithmic=True)
    chart = Chart(title, x, Axis("mAP50-95", low - margin, high + margin))
    chart.line([(x.low, floor), (x.high, floor)], RED, dashed=True)
    chart.label((x.low, floor), f"budget: {max_drop:g} below the original", RED)
    for number, (name, group) in enumerate(groups.items()):
        colour = COLOURS[number % len(COLOURS)]
        chart.legend(name, colour)
        chart.line([(each.fps, 100 * each.map50_95) for each in frontier(group)], colour)
        for each in group:
            point, shade = (each.fps, 100 * each.map50_95), colour if each.kept else GRAY
            tip = f"{each.label}: {each.fps:.0f} FPS, mAP50-95 {point[1]:.1f}"
            chart.dot((point[0], max(point[1], low)), shade, tip, filled=each.kept)
            below = f" ({point[1]:.0f})" * (point[1] < low)
            chart.label((point[0], max(point[1], low)), each.label + below, shade)
    return chart


def frontier(contenders: Sequence[Contender]) -> list[Contender]:
    """Those that no other beats in both speed and accuracy, slowest first."""
    unbeaten = (
        each
        for each in contenders
        if each.kept
        and not any(x.kept and x.fps > each.fps and x.map50_95 > each.map50_95 for x in contenders)
    )
    return sorted(unbeaten, key=lambda each: each.fps)


def pr_curves(models: Mapping[str, Mapping[str, Any]]) -> tuple[dict[str, str], list[Chart]]:
    """Each model's colour, and one small chart for each class, with a curve for each model."""
    charts: dict[str, Chart] = {}
    colours = {model: COLOURS[number % len(COLOURS)] for number, model in enumerate(models)}
    for number, (model, colour) in enumerate(colours.items()):
        for name, precisions in models[model]["pr_curves"].items():
            axes = Axis("recall", 0, 1), Axis("precision", 0, 1.04)
            chart = charts.setdefault(name, Chart(name, *axes, width=200, height=170))
            chart.line([(i / 100, each) for i, each in enumerate(precisions)], colour, number > 0)
    return colours, list(charts.values())
