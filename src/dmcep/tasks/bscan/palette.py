"""Which probe drew each pixel of a B-scan, in an exact picture or in a JPEG copy."""

import cv2
import numpy as np

from dmcep.core.errors import StreamError
from dmcep.tasks.bscan.blends import TO_YCC, against, is_blend, nearest_blends, without_lines
from dmcep.vision.instrument import LEAST_COLOUR_DISTANCE, PROBES, Instrument

FAINT, _INK = 12, 40
"""A lossless picture has nothing so faintly off the background. A JPEG's ripples stay under ink."""
_EXACT = (16, 3)
_LOSSY = (60, 24)
"""How far a pixel may be from its colour, and how large a patch of those beyond that may be."""
_LOSSY_WEIGHTS = np.array([1.2, 1, 1], np.float32)
_SURVIVING = np.array([1, 0.65, 0.65], np.float32)
"""Chroma that is smeared onto a white or black background is partly clipped away."""
_REMEDY = "Correct the instrument profile, or give this instrument's own."


def probe_map(image: np.ndarray, instrument: Instrument, first_row: int = 0) -> np.ndarray:
    """For a BGR pane: 0 where there is no echo, and otherwise the probe's number from 1."""
    numbers = np.zeros(256, np.uint8)
    numbers[1 : len(instrument.probes) + 1] = [PROBES.index(x[0]) + 1 for x in instrument.probes]
    probes = cv2.LUT(colour_map(image, instrument, first_row), numbers)
    _check_bottom_echo(probes[max(instrument.line_rows[1] - first_row, 0) :], instrument)
    return probes


def colour_map(
    image: np.ndarray, instrument: Instrument, first_row: int = 0, checked: bool = True
) -> np.ndarray:
    """0 where there is no echo, and otherwise the number, from 1, of a colour in `probes`.

    A picture that does not fit is an error if `checked`. Otherwise its strange colours are 0.
    """
    count = len(instrument.probes)
    palette = np.array([*instrument.probes.values(), *instrument.no_echoes], np.float32)[:, ::-1]
    background, line = palette[count : count + 2].copy()
    rows = [x - first_row for x in instrument.lines if 0 <= x - first_row < len(image)]
    marked, visible = (beyond(image, background, margin) for margin in (0, FAINT))
    for colour in palette[count + 2 :]:  # A faint grid is no sign of JPEG, nor a band an echo.
        other = beyond(image, colour, 0)
        marked, visible = marked & other, visible & other
    if checked and cv2.countNonZero(visible) > visible.size / 2:
        raise StreamError("image", f"has no background of {list(instrument.background)}. {_REMEDY}")
    if np.abs(line - background).max() <= FAINT:
        marked[rows] = visible[rows]
    lossy = cv2.countNonZero(marked) > 1.1 * cv2.countNonZero(visible)
    contrast = np.abs((palette[:count] - background) @ TO_YCC[0]).min()
    soft = instrument.soft_edges or (lossy and contrast < 1.25 * _INK)
    if checked and rows:
        _check_lines(image[rows], [x + first_row for x in rows], instrument, lossy or soft)
    shared = np.linalg.norm(palette[:count] - line, axis=1).min() < LEAST_COLOUR_DISTANCE
    if soft or shared:  # Only its rows tell the line.
        palette[count + 1] = background
    if soft:
        signal = without_lines(against(image, background), rows, TO_YCC @ (line - background))
        at, nearest, strange = nearest_blends(signal, (palette - background) @ TO_YCC.T)
        largest_px = _LOSSY[1]
    else:
        if lossy:
            at, colours = _restored(image, background, line, rows)
            palette = (palette - background) @ TO_YCC.T * _LOSSY_WEIGHTS * _SURVIVING
        else:
            if shared and rows:
                visible[rows] &= beyond(image[rows], line, FAINT)
            at = np.flatnonzero(visible > 0)
            colours = image.reshape(-1, 3)[at].astype(np.float32)
        distances = (palette**2).sum(1) - 2 * colours @ palette.T
        nearest = distances.argmin(1)
        off = distances[np.arange(len(at)), nearest] + (colours**2).sum(1)
        tolerance, largest_px = _LOSSY if lossy else _EXACT
        if not lossy and count < len(PROBES):  # A small stranger may be a forgotten probe's echo.
            largest_px = min(largest_px, instrument.speck_px)
        strange = off > tolerance**2
    if checked:
        _check_strangers(image, at[strange], largest_px)
    else:
        nearest[strange] = count
    numbers = np.zeros(image.shape[:2], np.uint8)
    numbers.ravel()[at] = np.where(nearest < count, nearest + 1, 0)
    return numbers


def beyond(image: np.ndarray, colour: np.ndarray, margin: int) -> np.ndarray:
    low, high = ((colour + sign * margin).clip(0, 255).astype(np.uint8) for sign in (-1, 1))
    return cv2.bitwise_not(cv2.inRange(image, low, high))


def _restored(
    image: np.ndarray, background: np.ndarray, line: np.ndarray, rows: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The inked pixels, and their luma and chroma against the background.

    JPEG smears a thin stroke's chroma and keeps its luma. So each pixel gets back the chroma
    around it, in proportion to its share of the luma there.
    """
    signal = against(image, background)
    on_line = np.abs(signal[rows, :, 0] - TO_YCC[0] @ (line - background)) < _INK / 2
    signal[rows, :, 0] *= ~on_line
    strength = np.abs(signal[..., 0])
    at = np.flatnonzero(strength > _INK)
    own = signal.reshape(-1, 3)[at]
    signal[..., 0] = strength * (strength > _INK / 2)
    around = cv2.blur(signal, (5, 5)).reshape(-1, 3)[at]
    own[:, 1:] = around[:, 1:] * np.abs(own[:, :1]) / around[:, :1]
    return at, own * _LOSSY_WEIGHTS


def _check_lines(pixels: np.ndarray, rows: list[int], instrument: Instrument, lossy: bool) -> None:
    """`pixels` are those of the rail's `rows`."""
    background, line = np.array(instrument.no_echoes[:2], np.float32)[:, ::-1]
    least_px = pixels.shape[1] / 8  # A line may be dotted.
    inked = beyond(pixels, background, min(FAINT, int(abs(line - background).max()) // 4)) > 0
    shown = beyond(pixels, line, _EXACT[0]) == 0
    if lossy:  # A line that was scaled is spread over rows, and shows nearly in full in only some.
        signal, colour = against(pixels, background), TO_YCC @ (line - background)
        shown = is_blend(signal, colour, 0.25)
        shown &= is_blend(signal, colour, 0.7).sum(1).max() >= least_px
    for row, own, ink, right in zip(rows, pixels, inked, shown & inked, strict=True):
        if ink.sum() < least_px:
            raise StreamError("image", f"has no boundary line in row {row}. {_REMEDY}")
        if right.sum() < least_px:
            found = np.median(own[ink], 0)[::-1].astype(int).tolist()
            raise StreamError(
                "image",
                f"has {found} in row {row}, not the `line_colour` "
                f"{line[::-1].astype(int).tolist()}. {_REMEDY}",
            )


def _check_strangers(image: np.ndarray, at: np.ndarray, largest_px: int) -> None:
    """An echo in a colour that the profile lacks would be dropped, or given to the wrong probe."""
    if len(at) <= largest_px:
        return
    mask = np.zeros(image.shape[:2], np.uint8)
    mask.ravel()[at] = 1
    patches = cv2.connectedComponents(mask)[1].ravel()[at]
    if (sizes := np.bincount(patches)).max() > largest_px:
        colour = np.median(image.reshape(-1, 3)[at[patches == sizes.argmax()]], 0)
        found = colour[::-1].astype(int).tolist()
        raise StreamError("image", f"holds the colour {found}, which no probe has. {_REMEDY}")


def _check_bottom_echo(base: np.ndarray, instrument: Instrument) -> None:
    """Only the 0° probe sees the rail's foot all along, so this tells colours that are swapped."""
    counts = np.bincount(base.ravel(), minlength=len(PROBES) + 1)[1:]
    if counts[:-1].max() > max(base.shape[1], 3 * counts[-1], instrument.width / 2):
        name = PROBES[counts.argmax()]
        raise StreamError("image", f"shows the bottom echo in probe {name}'s colour. {_REMEDY}")
