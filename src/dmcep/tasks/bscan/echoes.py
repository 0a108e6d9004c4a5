"""A B-scan as the pixels that its probes drew, and as the planes that a network takes."""

import itertools
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dmcep.core.errors import StreamError
from dmcep.tasks.bscan.palette import probe_map
from dmcep.tasks.bscan.panes import pane_pixels, panes_in
from dmcep.vision.instrument import PROBES, Instrument, Pane

PLANES = len(PROBES) + 1
"""One for each probe, and one that tells head, web and base apart."""
_FULL_CELL_PX = 4


@dataclass(frozen=True)
class Echoes:
    """In order along the rail. A B-scan is nearly empty, so this is far smaller than its image."""

    width: int
    x: np.ndarray
    y: np.ndarray
    probe: np.ndarray
    """Indices into PROBES."""

    def between(self, start: int, end: int) -> "Echoes":
        """Those in these columns, counted from `start`."""
        part = slice(*np.searchsorted(self.x, np.array([start, end], self.x.dtype)))
        return Echoes(end - start, self.x[part] - start, self.y[part], self.probe[part])

    @staticmethod
    def joined(parts: "list[Echoes]") -> "Echoes":
        starts = np.cumsum([0, *(part.width for part in parts)]).tolist()
        return Echoes(
            starts[-1],
            np.concatenate([part.x + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.probe for part in parts]),
        )

    @staticmethod
    def overlaid(parts: "list[Echoes]") -> "Echoes":
        if len(parts) == 1:
            return parts[0]
        x, y, probe = np.unique(np.hstack([[each.x, each.y, each.probe] for each in parts]), axis=1)
        return Echoes(parts[0].width, x, y.astype(np.int16), probe.astype(np.uint8))


def read_rails(image: np.ndarray, instrument: Instrument) -> list[Echoes]:
    """Those of each of the instrument's `rails`, from a picture of any length, without specks."""
    parts: dict[str, list[Echoes]] = {}
    for pane in panes_in(image, instrument):
        parts.setdefault(pane.rail, []).append(_read_pane(image, instrument, pane))
    return [Echoes.overlaid(each) for each in parts.values()]


def read_echoes(image: np.ndarray, instrument: Instrument) -> Echoes:
    """From a picture of one rail."""
    if len(instrument.rails) > 1:
        raise StreamError(
            "image",
            f"shows the rails {', '.join(instrument.rails)}, and this takes one at a time. "
            "Give a profile with the panes of one rail.",
        )
    return read_rails(image, instrument)[0]


def _read_pane(image: np.ndarray, instrument: Instrument, pane: Pane) -> Echoes:
    own, parts = replace(instrument, probes=pane.probes) if pane.probes else instrument, []
    edges = np.linspace(0, pane.width, max(pane.width // own.width, 1) + 1).astype(int).tolist()
    for start, end in itertools.pairwise(edges):
        # With this much of its neighbours, a cut echo is never taken for a speck.
        first, last = max(start - own.speck_px, 0), min(end + own.speck_px, pane.width)
        probes = probe_map(pane_pixels(image, own, pane, first, last), own, pane.first_row)
        parts.append(denoised(probes, own.speck_px).between(start - first, end - first))
    echoes = Echoes.joined(parts)
    return replace(echoes, y=echoes.y + np.int16(pane.first_row))


def planes(echoes: Echoes, instrument: Instrument, size: tuple[int, int]) -> np.ndarray:
    """One image's width of `echoes` at `size`: how much of each cell each probe covers."""
    width, height = size
    rows = echoes.y.astype(np.int64) * height // instrument.height
    columns = echoes.x.astype(np.int64) * width // instrument.width
    cells = (echoes.probe.astype(np.int64) * height + rows) * width + columns
    cells, counts = np.unique(cells, return_counts=True)
    result = np.zeros((PLANES, height, width), np.uint8)
    result.ravel()[cells] = counts.clip(max=_FULL_CELL_PX) * (255 // _FULL_CELL_PX)
    ends = np.array(instrument.line_rows[:2]) * height / instrument.height
    result[-1] = 64 * np.searchsorted(ends, np.arange(height) + 0.5)[:, None]
    return result.transpose(1, 2, 0)


def painted(pixels: np.ndarray, instrument: Instrument) -> np.ndarray:
    """`planes` as a BGR picture in the instrument's colours."""
    probes = pixels[..., : len(PROBES)]
    index = np.where(probes.any(2), probes.argmax(2), len(PROBES))
    return np.array(instrument.palette, np.uint8)[:, ::-1][index]


def denoised(probes: np.ndarray, speck_px: int) -> Echoes:
    y, x = np.divmod(at := np.flatnonzero(probes > 0), probes.shape[1])
    patches: np.ndarray = cv2.connectedComponents(probes, connectivity=8)[1].ravel()[at]
    kept = np.flatnonzero(np.bincount(patches)[patches] > speck_px)
    kept = kept[np.argsort(x[kept], kind="stable")]
    probe = probes.ravel()[at[kept]] - np.uint8(1)
    return Echoes(probes.shape[1], x[kept].astype(np.int32), y[kept].astype(np.int16), probe)
