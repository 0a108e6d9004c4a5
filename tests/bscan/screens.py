"""Whole screens of imaginary flaw detectors, around simulated B-scans."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from dmcep.data.synth import bscan
from dmcep.vision.instrument import PACKAGED, PROBES, load_instrument

DARK = {
    "E": (255, 255, 0),
    "F": (255, 0, 255),
    "G": (0, 255, 0),
    "H": (0, 90, 255),
    "I": (255,) * 3,
}
LIGHT = {"E": (0, 0, 0), "F": (255, 0, 255), "G": (0, 150, 0), "H": (0, 0, 255), "I": (255, 0, 0)}
SOURCE = load_instrument(PACKAGED)
HEIGHT = SOURCE.height


def five_probes(seed, width):
    """Each pixel's probe, from 1, with echoes of two pixels and lone specks, and the labels."""
    scan = bscan.render(SOURCE, width, np.random.default_rng(seed), 0.5)
    probes = np.zeros((HEIGHT, width), np.uint8)
    for name, drawn_as in zip(PROBES, "EFEFEFGHI", strict=True):
        probes[(scan.image == SOURCE.probes[name][::-1]).all(2)] = PROBES.index(drawn_as) + 1
    for index, name in enumerate("EFGHI"):
        x = 100 + 40 * index
        probes[222:233, x - 5 : x + 7] = 0
        probes[227, x : x + 2] = PROBES.index(name) + 1
    return probes, scan.labels


@dataclass(frozen=True)
class Screen:
    colours: dict
    background: tuple = (0, 0, 0)
    chrome: tuple | None = (200, 200, 205)
    line: tuple | None = (120, 120, 120)
    rows: tuple = SOURCE.line_rows
    dash: tuple = (1, 1)
    """Drawn pixels, of a period."""
    frame: tuple | None = None
    grid: tuple | None = None
    stacked: bool = False
    gutter: int = 30
    margin: int = 40
    label: bool = False
    scale: float = 1
    quality: int | None = None
    width: int = 660

    @property
    def corners(self):
        step = (0, HEIGHT + self.gutter) if self.stacked else (self.width + self.gutter, 0)
        return [(self.margin + n * step[0], self.margin + n * step[1]) for n in range(2)]

    def draw(self, maps):
        right, bottom = np.add(self.corners[-1], (self.width, HEIGHT)).tolist()
        image = np.empty((bottom + self.margin, right + self.margin, 3), np.uint8)
        image[:] = outside = self.chrome or self.background
        ink = (0, 0, 0) if sum(outside) > 380 else (255, 255, 255)
        for (x, y), probes in zip(self.corners, maps, strict=True):
            pane = image[y : y + HEIGHT, x : x + self.width]
            pane[:] = self.background
            if self.grid:
                pane[:, 50::50] = pane[25::50] = self.grid
            for row in self.rows if self.line else ():
                pane[row, np.arange(self.width) % self.dash[1] < self.dash[0]] = self.line
            for name, colour in self.colours.items():
                pane[probes == PROBES.index(name) + 1] = colour
            if self.frame:
                cv2.rectangle(image, (x - 1, y - 1), (x + self.width, y + HEIGHT), self.frame)
            if self.label:
                pane[284:308, :110] = self.background
                _write(image, "GAIN 42 dB", x + 8, y + 300, self.colours["I"])
            if self.margin and y + HEIGHT == bottom:
                image[bottom + 8, x : x + self.width] = ink
                image[bottom + 8 : bottom + 15, x : x + self.width : 20] = ink
                for at in range(0, self.width - 50, 100):
                    _write(image, f"{12000 + at}", x + at, bottom + 30, ink)
        if self.margin:
            _write(image, "SPEED 32 km/h   LEFT RAIL   RIGHT RAIL", self.margin, 22, ink)
        image = np.ascontiguousarray(image[..., ::-1])
        if self.scale != 1:
            image = cv2.resize(image, None, fx=self.scale, fy=self.scale)
        if self.quality:
            coded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.quality])[1]
            image = cv2.imdecode(coded, cv2.IMREAD_COLOR)
        return image


def _write(image, text, x, y, colour):
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)


WINDOW = Screen(DARK)
PAPER = Screen(LIGHT, (255, 255, 255), None, (170, 170, 170))
EXACT = {
    "window": WINDOW,
    "stacked": replace(WINDOW, stacked=True, dash=(4, 8)),
    "no lines": replace(WINDOW, line=None),
    "one line": replace(WINDOW, rows=(110,)),
    "white lines and label": replace(WINDOW, line=(255, 255, 255), dash=(1, 3), label=True),
    "grid": replace(WINDOW, grid=(40, 40, 40), chrome=(30, 30, 60)),
    "divider": replace(WINDOW, gutter=2, margin=0),
    "gutter": replace(WINDOW, chrome=None, gutter=8, margin=0),
    "frames": replace(WINDOW, chrome=None, frame=(255, 255, 255)),
    "stacked frames": replace(PAPER, frame=(0, 0, 0), stacked=True),
    "stacked edge to edge": replace(PAPER, stacked=True, gutter=0, margin=0),
}
OPEN = {
    "black": replace(WINDOW, chrome=None),
    "paper": replace(PAPER, dash=(6, 10)),
    "stacked paper": replace(PAPER, stacked=True),
    "bare": replace(WINDOW, chrome=None, line=None),
}
SOFT = {
    "JPEG": replace(WINDOW, quality=90),
    "poor JPEG": replace(WINDOW, quality=75, dash=(4, 8), label=True),
    "scaled": replace(WINDOW, scale=1.25),
    "JPEG of frames": replace(PAPER, frame=(0, 0, 0), quality=90, line=(0, 160, 160)),
    "scaled JPEG": replace(
        WINDOW, scale=1.5, quality=85, stacked=True, chrome=None, frame=(90,) * 3
    ),
    "pure blue": replace(WINDOW, colours=DARK | {"H": (0, 0, 255), "E": (255, 0, 0)}, quality=90),
}
