"""Drafts an instrument profile from pictures, and draws what a profile reads in them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from dmcep.core.errors import DmcepError, StreamError
from dmcep.data.sample import Sample
from dmcep.tasks.bscan.echoes import denoised
from dmcep.tasks.bscan.layout import INK, contrast
from dmcep.tasks.bscan.palette import colour_map
from dmcep.tasks.bscan.panes import pane_pixels, panes_in
from dmcep.tasks.bscan.survey import survey_instrument
from dmcep.vision.images import read_pixels
from dmcep.vision.instrument import ZONES, Instrument, Rgb

ASSUMED_MM_PER_PX = 2.0
_SURVEYED, _LEGEND_PX, _OUTLINE = 12, 26, (0, 140, 255)


def draft_profile(
    paths: Sequence[Path], mm_per_px: float | None, grid: tuple[int, int] | None
) -> tuple[Instrument, str]:
    """The profile with a number for each colour, and its text for the user to name them in."""
    paths = paths[:: -(-len(paths) // _SURVEYED)]
    images = [read_pixels(path) for path in paths]
    for path, image in zip(paths, images, strict=True):
        if image.ndim != 3 or image.shape[2] < 3 or image.dtype != np.uint8:
            raise DmcepError(f"{path} is no 8-bit colour picture. Export it in colour.")
        if len(image) != len(images[0]) or min(image.shape[:2]) < 64:
            raise DmcepError(
                f"{path} is {image.shape[1]}x{len(image)}. Give unscaled pictures of one "
                f"instrument, all as high as {paths[0].name} and at least 64 pixels each way."
            )
    try:
        draft = survey_instrument(images, mm_per_px or ASSUMED_MM_PER_PX, grid)
        return draft, _text(draft, images, measured=mm_per_px is not None)
    except StreamError as error:
        raise DmcepError(
            f"No one profile fits these pictures: one {error.problem.split('. ')[0]}. Give "
            "pictures of one layout, or state it with `--panes`."
        ) from error


def _read(image: np.ndarray, instrument: Instrument) -> list[np.ndarray]:
    """For each pane, the number of each echo's colour."""
    maps = []
    for pane in panes_in(image, instrument):
        own = replace(instrument, probes=pane.probes or instrument.probes)
        numbers = colour_map(pane_pixels(image, own, pane), own, pane.first_row, checked=False)
        echoes = denoised(numbers, own.speck_px)
        numbers[:] = 0
        numbers[echoes.y, echoes.x] = echoes.probe + 1
        maps.append(numbers)
    return maps


def _hint(masks: list[np.ndarray], draft: Instrument) -> str:
    """Where a colour's echoes lie and how they slope, which is what tells the probe."""
    rows = np.concatenate([np.nonzero(mask)[0] for mask in masks])
    if not len(rows):
        return "only lone pixels"
    if max(mask[draft.line_rows[1] :].any(0).mean() for mask in masks) > 0.4:
        return f"{len(rows)} pixels, running along the base: probably I"
    zone = ZONES[np.bincount(np.searchsorted(draft.line_rows[:2], rows)).argmax()]
    rising = sum(int((mask[1:, :-2] & mask[:-1, 2:]).sum()) for mask in masks)
    falling = sum(int((mask[1:, 2:] & mask[:-1, :-2]).sum()) for mask in masks)
    slope = ", rising" if rising > 1.1 * falling + 5 else ", falling" * (falling > 1.1 * rising + 5)
    return f"{len(rows)} pixels, mostly in the {zone}{slope and f'{slope} to the right'}"


def _text(draft: Instrument, images: list[np.ndarray], measured: bool) -> str:
    maps = [each for image in images for each in _read(image, draft)]
    colours = [
        f"  colour{n}: {list(colour)}  # {_hint([each == n for each in maps], draft)}"
        for n, colour in enumerate(draft.probes.values(), 1)
    ]
    panes = [
        f"  - {{x: {x.x}, y: {x.y}, width: {x.width}, rail: {json.dumps(x.rail)}}}"
        for x in draft.panes
    ]
    guessed = [z for z, row in zip(ZONES, draft.line_rows, strict=True) if row not in draft.lines]
    doubt = f" GUESSED, for want of a line: {', '.join(guessed)}." if guessed else ""
    assumed = "ASSUMED: a picture does not show its scale, and chainage depends on it."

    def entry(key: str, comment: str) -> str:
        return f"{key}: {json.dumps(getattr(draft, key))}  # {comment}"

    return "\n".join(
        [
            "# A draft by `dmcep instrument`. Replace each `colourN` with its probe's letter:",
            "#   A to F: 70°, in the head. A, C and E look forward, and B, D and F back.",
            "#           E and F look straight along the rail, and the others are skewed.",
            "#   G, H:   37°, in the web and base. G looks forward, and rises to the right.",
            "#   I:      0°, which draws the bottom echo.",
            "# Leave out probes that the instrument lacks. Call a probe's second colour `A2`.",
            "# Move a colour that is no echo to `ignored`. Colours are red, green and blue.",
            "probes:",
            *colours,
            entry("ignored", "The colours of rulers, grids and text."),
            entry("background", "Of the panes."),
            entry("soft_edges", "True for anti-aliased, scaled or JPEG pictures."),
            entry("speck_px", "Echoes of at most so many pixels are removed as noise."),
            "",
            entry("mm_per_px", "Along the rail." if measured else assumed),
            entry("picture", "Width and height."),
            "# Panes of the same `rail`, such as probe groups, are laid over each other.",
            "panes:",
            *panes,
            entry("blanked", "Parts that are not read, such as labels: x, y, width and height."),
            entry("width", "The columns that the network sees at once."),
            entry("height", "Of a pane. The rows below count from its top."),
            entry("line_rows", f"Where head, web and base end.{doubt}"),
            entry("line_colour", "Of the lines, or null if none is drawn."),
            entry("drawn_rows", "The rows that show that colour, or null for `line_rows`."),
            "",
        ]
    )


def comparison(path: Path, instrument: Instrument, drafted: bool) -> np.ndarray:
    """The picture, and beside or below it only what was read, with a legend of the colours."""
    image = read_pixels(path)
    with Sample(path).naming_files():
        maps, panes = _read(image, instrument), panes_in(image, instrument)
    original = np.ascontiguousarray(image[..., :3])
    drawing = np.full_like(original, 110)
    legend: dict[tuple[str, Rgb], None] = {}
    for pane, numbers in zip(panes, maps, strict=True):
        probes, rows = pane.probes or instrument.probes, instrument.rows_of(pane)
        legend |= {(f"colour{n[1:]}" if drafted else n, x): None for n, x in probes.items()}
        part = drawing[pane.y : pane.y + len(rows), pane.x : pane.x + pane.width]
        part[:] = instrument.background[::-1]
        part[[x - rows.start for x in instrument.line_rows if x in rows], ::4] = _OUTLINE
        part[numbers > 0] = np.array(list(probes.values()))[numbers[numbers > 0] - 1, ::-1]
        corners = (pane.x - 1, pane.y - 1), (pane.x + pane.width, pane.y + len(rows))
        cv2.rectangle(drawing, *corners, _OUTLINE)
    for x, y, width, height in instrument.blanked:
        drawing[y : y + height, x : x + width] = 110
    for pane in panes:
        _write(drawing, pane.rail, pane.x + 4, max(pane.y - 5, 12), _OUTLINE)
    # A wide picture is compared best with its columns in line.
    axis = int(image.shape[1] < 1.5 * len(image))
    gap = np.full_like(original.take(range(8), axis), 110)
    both = np.concatenate([original, gap, drawing], axis)
    across = max(both.shape[1] // 125, 1)
    key = np.empty((-(-len(legend) // across) * _LEGEND_PX, both.shape[1], 3), np.uint8)
    key[:] = instrument.background[::-1]
    ink = (0, 0, 0) if sum(instrument.background) > 380 else (255, 255, 255)
    for index, (name, colour) in enumerate(legend):
        x, y = index % across * 125 + 6, index // across * _LEGEND_PX + 5
        cv2.rectangle(key, (x, y), (x + 24, y + 16), colour[::-1], cv2.FILLED)
        _write(key, name, x + 30, y + 13, ink)
    return np.vstack([both, key])


def pixels_outside(path: Path, instrument: Instrument) -> int:
    """How many pixels outside the panes look like echoes: a probe's hue on the background."""
    image = np.ascontiguousarray(read_pixels(path)[:, :8192, :3])
    background = np.array(instrument.background[::-1])
    outside = contrast(cv2.medianBlur(image, 15), background) < INK / 4
    for pane in instrument.panes:
        right = pane.x + pane.width + image.shape[1] - (instrument.picture or (0, 0))[0]
        outside[pane.y : pane.y + len(instrument.rows_of(pane)), pane.x : right] = False
    hued = [np.array(x[::-1]) for x in instrument.probes.values() if np.ptp(x) > 2 * INK]
    return sum(int((outside & (contrast(image, colour) < INK)).sum()) for colour in hued)


def _write(picture: np.ndarray, text: str, x: int, y: int, colour: Rgb) -> None:
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
