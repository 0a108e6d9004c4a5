"""The route and its findings as a drawing. It needs no tiles, so the page asks nobody for any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dmcep.core.sequences import runs
from dmcep.service.position import spans
from dmcep.service.position.logs.distance import offsets_m
from dmcep.service.results import Coverage, Finding, Summary

_POINTS, _MOST_GAPS = 400, 500
_LABELS = 5


class Stroke(NamedTuple):
    inspected: bool
    points: list[list[float]]


@dataclass(frozen=True)
class RouteMap:
    """Points are in metres, east and north of the route's start."""

    origin: complex
    strokes: list[Stroke]
    labels: list[tuple[str, list[float]]]

    def points(self, findings: Sequence[Finding]) -> list[list[float] | None]:
        fixes = np.array([(x.longitude, x.latitude) for x in findings], float).reshape(-1, 2)
        points = _points(self.origin, fixes[:, 0] + 1j * fixes[:, 1])
        return [None if x.latitude is None else at for x, at in zip(findings, points, strict=True)]


def route_map(summary: Summary) -> RouteMap | None:
    """None if no run has fixes."""
    cameras = [*summary.cameras.values()] or [summary]
    routes = [route for each in summary.coverage if (route := each.route)]
    if not routes:
        return None
    origin = complex(routes[0].fixes[0])
    strokes = [
        stroke
        for camera in cameras
        if camera.position.from_m is not None and camera.position.to_m is not None
        for stroke in _strokes(
            origin, camera.coverage[0], camera.position.from_m, camera.position.to_m
        )
    ]
    extent = next(x.position for x in cameras if x.coverage[0].route is routes[0])
    chainage_m = np.linspace(extent.from_m or 0, extent.to_m or 0, _LABELS)
    fixes = routes[0].at(chainage_m)
    known = np.isfinite(fixes)
    texts = [f"{each:.0f} m" for each in chainage_m[known]]
    return RouteMap(origin, strokes, [*zip(texts, _points(origin, fixes[known]), strict=True)])


def _strokes(origin: complex, rail: Coverage, from_m: float, to_m: float) -> Iterator[Stroke]:
    """The whole rail, and over it the longest stretches that were not inspected."""
    if not rail.route:
        return
    whole_m = np.array([[from_m, to_m]])
    gaps_m = spans.without(whole_m, rail.inspected_m + np.array([-0.01, 0.01]))
    longest_m = gaps_m[np.argsort(np.diff(gaps_m)[:, 0])[-_MOST_GAPS:]]
    for index, (low_m, high_m) in enumerate([*whole_m, *longest_m]):
        count = 2 + int(_POINTS * (high_m - low_m) / max(to_m - from_m, 1e-3))
        fixes = rail.route.at(np.linspace(low_m, high_m, count), rail.right_of_track_m)
        for start, end in runs(np.isfinite(fixes)):
            yield Stroke(not index, _points(origin, fixes[start:end]))


def _points(origin: complex, fixes: np.ndarray) -> list[list[float]]:
    places_m = offsets_m(np.array(origin), fixes)
    points: list[list[float]] = np.stack([places_m.real, places_m.imag], 1).round(2).tolist()
    return points
