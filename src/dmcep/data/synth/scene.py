"""A height field with materials, built from simple solids. Lengths are in millimetres."""

from dataclasses import dataclass, replace

import cv2
import numpy as np


@dataclass(frozen=True)
class Material:
    albedo: float
    gloss: float = 0.0
    mottle: float = 0.15
    """How strongly rust or grain varies the albedo."""


@dataclass(frozen=True)
class Solid:
    """A convex polygon, or a path of round section, seen from above and grown by `radius`."""

    points: np.ndarray
    radius: float
    top: float | np.ndarray
    """The height of its upper face; a path may have one for each point."""
    material: Material
    bevel: float = 2.0
    """The radius of its rounded upper edge."""
    filled: bool = False
    bore: float = 0.0
    """The radius of a hole through its centre."""

    def moved(
        self,
        shift: tuple[float, float] = (0, 0),
        turn_deg: float = 0,
        about: tuple[float, float] = (0, 0),
        lift: float = 0,
    ) -> "Solid":
        cos, sin = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg))
        points = (self.points - about) @ np.array([[cos, sin], [-sin, cos]]) + about + shift
        return replace(self, points=points, top=self.top + lift)

    def mirrored(self, side: int) -> "Solid":
        return replace(self, points=self.points * (side, 1))


def slab(
    x: tuple[float, float], y: tuple[float, float], top: float, material: Material, bevel: float = 2
) -> Solid:
    """A block with rounded corners that spans `x` and `y`."""
    x1, x2, y1, y2 = x[0] + bevel, x[1] - bevel, y[0] + bevel, y[1] - bevel
    corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], float)
    return Solid(corners, bevel, top, material, bevel, filled=True)


def disc(radius: float, top: float, material: Material, bore: float = 0) -> Solid:
    return Solid(np.zeros((1, 2)), radius, top, material, bore=bore)


def rod(
    points: np.ndarray | list[tuple[float, float]],
    radius: float,
    top: float | np.ndarray,
    material: Material,
) -> Solid:
    return Solid(np.array(points, float), radius, top, material, bevel=radius)


def ring_points(radii: np.ndarray, angles: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], 1) * radii


def bounds(solids: list[Solid]) -> np.ndarray:
    low = np.min([solid.points.min(0) - solid.radius for solid in solids], 0)
    high = np.max([solid.points.max(0) + solid.radius for solid in solids], 0)
    return np.concatenate([low, high])


class Scene:
    """A square patch of track, `span_mm` across, with the origin at its centre."""

    def __init__(self, size: int, span_mm: float, bed: Material, rng: np.random.Generator) -> None:
        self.size, self.span_mm, self.rng = size, span_mm, rng
        self.pixel_mm = span_mm / size
        self.axis = ((np.arange(size) + 0.5) * self.pixel_mm - span_mm / 2).astype(np.float32)
        self._grain = 0.6 * self.noise(5) + 0.5 * self.noise(22) + 0.5 * self.noise(110)
        self.height = np.zeros((size, size), np.float32)
        self.albedo = bed.albedo * (1 + bed.mottle * self._grain)
        self.gloss = np.zeros_like(self.height)

    def noise(self, feature_mm: float) -> np.ndarray:
        """Smooth noise of about unit variance, with features of the given size."""
        cells = int(self.span_mm / feature_mm) + 2
        coarse = self.rng.standard_normal((cells, cells), np.float32)
        return cv2.resize(coarse, (self.size, self.size), interpolation=cv2.INTER_CUBIC)

    def add(self, solid: Solid) -> None:
        """Draw `solid` wherever it stands above what is there."""
        reach = bounds([solid]) + np.array([-1, -1, 1, 1]) * self.pixel_mm
        x1, y1, x2, y2 = np.searchsorted(self.axis, reach)
        if x1 == x2 or y1 == y2:
            return
        window = np.s_[y1:y2, x1:x2]
        inside, top = _inside_and_top(solid, self.axis[None, x1:x2], self.axis[y1:y2, None])
        rim = np.clip(solid.bevel - inside, 0, solid.bevel)
        top = top - solid.bevel + np.sqrt(np.maximum(solid.bevel**2 - rim**2, 0))
        cover = np.clip(inside / self.pixel_mm + 0.5, 0, 1) * (top >= self.height[window])
        material = solid.material
        albedo = material.albedo * (1 + material.mottle * self._grain[::-1, ::-1][window])
        for layer, value in (self.height, top), (self.albedo, albedo), (self.gloss, material.gloss):
            layer[window] += cover * (value - layer[window])


def _inside_and_top(solid: Solid, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance inside the outline (negative outside), and the solid's top there."""
    points = solid.points.astype(np.float32)
    tops = np.broadcast_to(solid.top, len(points)).astype(np.float32)
    count = len(points)
    nearest = np.full((y.size, x.size), np.inf, np.float32)
    top = np.full_like(nearest, tops[0])
    sides = np.zeros_like(nearest)
    for start in range(count if solid.filled else max(count - 1, 1)):
        end = (start + 1) % count
        (ex, ey), dx, dy = points[end] - points[start], x - points[start, 0], y - points[start, 1]
        along = np.clip((dx * ex + dy * ey) / (ex * ex + ey * ey + np.float32(1e-6)), 0, 1)
        squared = (dx - along * ex) ** 2 + (dy - along * ey) ** 2
        if solid.filled:
            sides += np.sign(dx * ey - dy * ex)
        else:
            np.copyto(top, tops[start] + along * (tops[end] - tops[start]), where=squared < nearest)
        np.minimum(nearest, squared, out=nearest)
    distance = np.sqrt(nearest)
    inside = solid.radius - np.where(np.abs(sides) == count, -distance, distance)
    if solid.bore:
        centre = points.mean(0)
        inside = np.minimum(inside, np.hypot(x - centre[0], y - centre[1]) - solid.bore)
    return inside, top
