"""The parts that the compression report and the benchmark report share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from dmcep.benchmarks.diagnosis import MOST_PICTURED
from dmcep.core.chart import COLOURS, GRAY, RED, Axis, Chart
from dmcep.core.page import cards, heading, html_table, paragraphs
from dmcep.core.table import Table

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
) -> str:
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
    return chart.svg()


def frontier(contenders: Sequence[Contender]) -> list[Contender]:
    """Those that no other beats in both speed and accuracy, slowest first."""
    unbeaten = (
        each
        for each in contenders
        if each.kept
        and not any(x.kept and x.fps > each.fps and x.map50_95 > each.map50_95 for x in contenders)
    )
    return sorted(unbeaten, key=lambda each: each.fps)


def missed_section(title: str, missed: Sequence[Mapping[str, Any]]) -> str:
    def card(each: Mapping[str, Any]) -> str:
        pictures = "".join(
            f'<img alt="{stream}" src="data:image/jpeg;base64,{escape(picture)}">'
            for stream, picture in zip(("gray", "depth"), each["pictures"], strict=False)
        )
        caption = (
            f"{each['name']} in {each['image']}: scored {each['original_score']:.2f}, now "
            f"{each['score']:.2f} (threshold {each['threshold']:.2f}); reported as "
            f"{each['reported_as'] or 'nothing'}"
        )
        return f"<figure>{pictures}<figcaption>{escape(caption)}</figcaption></figure>"

    count = f"Labelled objects that the original found and this model misses: {len(missed)}."
    rest = f" The first {MOST_PICTURED} are shown, and the JSON lists all."
    summary = paragraphs(count + rest * (len(missed) > MOST_PICTURED))
    return heading(title) + summary + cards(map(card, missed[:MOST_PICTURED]))


def curves_section(title: str, models: Mapping[str, Mapping[str, Any]]) -> str:
    """One small chart for each class, with a curve for each model."""
    charts: dict[str, Chart] = {}
    key = []
    for number, (model, figures) in enumerate(models.items()):
        colour = COLOURS[number % len(COLOURS)]
        key.append(f'<span style="color: {colour}">&#9473; {escape(model)}</span>')
        for name, precisions in figures["pr_curves"].items():
            axes = Axis("recall", 0, 1), Axis("precision", 0, 1.04)
            chart = charts.setdefault(name, Chart(name, *axes, width=200, height=170))
            chart.line([(i / 100, each) for i, each in enumerate(precisions)], colour, number > 0)
    return f"{heading(title)}<p>{' '.join(key)}</p>{cards(x.svg() for x in charts.values())}"


def confusion_section(title: str, figures: Mapping[str, Any]) -> str:
    names = [f"{number} {name}" for number, name in enumerate(figures["classes"])]
    header = ("labelled \\ reported", *map(str, range(len(names))), "nothing")
    rows = [
        (name, *(str(count or "·") for count in counts))
        for name, counts in zip([*names, "nothing"], figures["confusion"], strict=True)
    ]
    return html_table(Table(title, header, rows))


def modules_section(title: str, profiles: Mapping[str, Mapping[str, Any]]) -> str:
    if not profiles:
        return ""
    header = (
        "module",
        *(f"{k}, {x['precision'].upper()} on {x['backend']}" for k, x in profiles.items()),
    )
    times = [profile["modules_ms"] for profile in profiles.values()]
    rows = [
        (module, *(f"{x[module]:.2f} ms ({x[module] / sum(x.values()):.0%})" for x in times))
        for module in times[0]
    ]
    return html_table(Table(title, header, rows))
