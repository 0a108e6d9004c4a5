"""Which probe drew each pixel of a B-scan, in an exact picture or in a JPEG copy."""

import cv2
import numpy as np

from dmcep.core.errors import StreamError
from dmcep.core.instrument import PROBES, Instrument

_FAINT, _INK = 12, 40
"""A lossless picture has nothing so faintly off the background. A JPEG's ripples stay under ink."""
_EXACT = (16, 3)
_LOSSY = (60, 24)
"""How far a pixel may be from its colour, and how large a patch of those beyond that may be."""
_TO_YCC = np.array([[0.114, 0.587, 0.299], [-0.081, -0.419, 0.5], [0.5, -0.331, -0.169]], "f4")
_LOSSY_WEIGHTS = np.array([1.2, 1, 1], np.float32)
_SURVIVING = np.array([1, 0.65, 0.65], np.float32)
"""Chroma that is smeared onto a white or black background is partly clipped away."""
_REMEDY = "Correct the instrument profile, or give this instrument's own."


def probe_map(image: np.ndarray, instrument: Instrument) -> np.ndarray:
    """For a BGR picture: 0 where there is no echo, and otherwise the probe's number from 1."""
    palette = np.array(instrument.palette, np.float32)[:, ::-1]
    background = palette[len(PROBES)]
    marked, visible = (_beyond(image, background, margin) for margin in (0, _FAINT))
    if cv2.countNonZero(visible) > visible.size / 2:
        raise StreamError("image", f"has no background of {list(instrument.background)}. {_REMEDY}")
    _check_lines(visible, instrument)
    lossy = cv2.countNonZero(marked) > 1.1 * cv2.countNonZero(visible)
    if lossy:
        at, colours = _restored(image, background, palette[len(PROBES) + 1], instrument)
        palette = (palette - background) @ _TO_YCC.T * _LOSSY_WEIGHTS * _SURVIVING
    else:
        at = np.flatnonzero(visible > 0)
        colours = image.reshape(-1, 3)[at].astype(np.float32)
    distances = (palette**2).sum(1) - 2 * colours @ palette.T
    nearest = distances.argmin(1)
    off = distances[np.arange(len(at)), nearest] + (colours**2).sum(1)
    tolerance, largest_px = _LOSSY if lossy else _EXACT
    _check_strangers(image, at[off > tolerance**2], largest_px)
    probes = np.zeros(image.shape[:2], np.uint8)
    probes.ravel()[at] = np.where(nearest < len(PROBES), nearest + 1, 0)
    _check_bottom_echo(probes, instrument)
    return probes


def _beyond(image: np.ndarray, colour: np.ndarray, margin: int) -> np.ndarray:
    low, high = ((colour + way * margin).clip(0, 255).astype(np.uint8) for way in (-1, 1))
    return cv2.bitwise_not(cv2.inRange(image, low, high))


def _restored(
    image: np.ndarray, background: np.ndarray, line: np.ndarray, instrument: Instrument
) -> tuple[np.ndarray, np.ndarray]:
    """The inked pixels, and their luma and chroma against the background.

    JPEG smears a thin stroke's chroma and keeps its luma. So each pixel gets back the chroma
    around it, in proportion to its share of the luma there.
    """
    matrix = np.column_stack([_TO_YCC, -_TO_YCC @ background])
    signal = cv2.transform(image.astype(np.float32), matrix)
    rows = list(instrument.line_rows)
    on_line = np.abs(signal[rows, :, 0] - matrix[0] @ [*line, 1]) < _INK / 2
    signal[rows, :, 0] *= ~on_line
    strength = np.abs(signal[..., 0])
    at = np.flatnonzero(strength > _INK)
    own = signal.reshape(-1, 3)[at]
    signal[..., 0] = strength * (strength > _INK / 2)
    around = cv2.blur(signal, (5, 5)).reshape(-1, 3)[at]
    own[:, 1:] = around[:, 1:] * np.abs(own[:, :1]) / around[:, :1]
    return at, own * _LOSSY_WEIGHTS


def _check_lines(visible: np.ndarray, instrument: Instrument) -> None:
    for row in instrument.line_rows:
        if cv2.countNonZero(visible[row]) < visible.shape[1] / 4:  # It may be dashed.
            raise StreamError("image", f"has no boundary line in row {row}. {_REMEDY}")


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


def _check_bottom_echo(probes: np.ndarray, instrument: Instrument) -> None:
    """Only the 0° probe sees the rail's foot all along, so this tells colours that are swapped."""
    counts = np.bincount(probes[instrument.line_rows[1] :].ravel(), minlength=len(PROBES) + 1)[1:]
    if counts[:-1].max() > max(probes.shape[1], 3 * counts[-1], instrument.width / 2):
        name = PROBES[counts.argmax()]
        raise StreamError("image", f"shows the bottom echo in probe {name}'s colour. {_REMEDY}")
