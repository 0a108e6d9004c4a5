"""Strokes with soft edges, in which each pixel is a blend of one colour and the background.

Colours here are luma and chroma less the background's, so a blend is a multiple of its colour.
"""

import cv2
import numpy as np

TO_YCC = np.array([[0.114, 0.587, 0.299], [-0.081, -0.419, 0.5], [0.5, -0.331, -0.169]], "f4")
"""From BGR."""
_SHARP = np.array([1, 0.35, 0.35], np.float32)
"""How far a pixel's own channels are trusted. JPEG keeps a stroke's luma and smears its chroma."""
VIVID = np.array([1, 2, 2], np.float32)
"""For comparing hues. On white, all dark colours would otherwise be much alike."""
_FADES = (0.45, 0.6, 0.8, 1, 1.25)
_LEAST_COVER = 0.5
_STRANGE = 0.45
"""The sine of the angle to the nearest colour, beyond which a stroke has none of them."""


def against(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    return cv2.transform(image.astype(np.float32), np.column_stack([TO_YCC, -TO_YCC @ background]))


def is_blend(pixels: np.ndarray, colour: np.ndarray, least: float) -> np.ndarray:
    """Whether each is `colour` at a cover of `least` or more, perhaps with its chroma faded."""
    weighted = colour * _SHARP
    cover = pixels * _SHARP @ weighted / max(weighted @ weighted, 1)
    chroma = (pixels[..., 1:] @ colour[1:] / max(colour[1:] @ colour[1:], 1))[..., None]
    off = np.linalg.norm(pixels[..., 1:] - chroma.clip(0.15 * least, 1.2) * colour[1:], axis=-1)
    off += abs(pixels[..., 0] - cover * colour[0])
    return np.asarray((cover >= least) & (cover < 1.25) & (off < 30))


def without_lines(signal: np.ndarray, rows: list[int], line: np.ndarray) -> np.ndarray:
    """`signal`, with the line taken out of its `rows`, and the chroma that it spilt beside them."""
    if not rows:
        return signal
    on_line = is_blend(signal[rows], line, 0.1)
    for row in {x + step for x in rows for step in range(-3, 4)} & {*range(len(signal))}:
        spilt = np.median(signal[row, :, 1:], 0)
        if row not in rows and abs(np.median(signal[row, :, 0])) < abs(line[0]) / 4:
            along = (spilt @ line[1:] / max(line[1:] @ line[1:], 100)).clip(0, 0.6)
            signal[row, :, 1:] -= along * line[1:]
    signal[rows] *= ~on_line[..., None]
    return signal


def inked(signal: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels stronger than `least`, their own colours, and those of their strokes.

    A stroke's colour is the sum over a few pixels, which gets smeared chroma back.
    """
    strength = cv2.transform(np.abs(signal), _SHARP[None])
    at = np.flatnonzero(strength > least)
    around = cv2.GaussianBlur(signal, (7, 7), 1.3)
    return at, signal.reshape(-1, 3)[at], around.reshape(-1, 3)[at]


def covers(own: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """How much of each pixel each colour would cover."""
    weighted = colours * _SHARP
    return np.asarray(own * _SHARP @ weighted.T / (weighted**2).sum(1).clip(1))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-3))


def hue_of(colours: np.ndarray) -> np.ndarray:
    return unit(colours * VIVID)


def likeness(hues: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """The cosine between each hue and each colour, whose chroma may have faded or been clipped."""
    faded = [(hue_of(colours * np.array([1, x, x], "f4")), 0.02 * abs(1 - x)) for x in _FADES]
    return np.asarray(np.max([hue_of(hues) @ each.T - doubt for each, doubt in faded], 0))


def nearest_blends(signal: np.ndarray, colours: np.ndarray) -> tuple[np.ndarray, ...]:
    """The pixels that a colour mostly covers, its index for each, and whether it fits badly."""
    strengths = np.linalg.norm(colours * _SHARP, axis=1)
    visible = strengths > 15  # Not the background, nor a faint grid.
    at, own, around = inked(signal, 0.9 * _LEAST_COVER * strengths[visible].min(initial=255))
    cover = covers(own, colours)
    cosines = likeness(around, colours)
    luma_off = (own[:, :1] - cover * colours[:, 0]) / np.linalg.norm(own, axis=1)[:, None]
    # Gray and white differ only in how much they would cover.
    cost = 2 * (1 - cosines) + luma_off**2 + 0.03 * (1 - cover) ** 2 + (cover - 1.15).clip(0) ** 2
    nearest = np.where(visible, cost, np.inf).argmin(1)
    best = np.arange(len(at)), nearest
    kept = cover[best] >= _LEAST_COVER
    # Beside a strong stroke, its fringe and ripples can pass for a weak colour.
    strength = cv2.transform(np.abs(signal), _SHARP[None])
    kept &= strength.ravel()[at] > 0.2 * cv2.dilate(strength, np.ones((7, 7), np.uint8)).ravel()[at]
    strange = cosines.max(1, initial=-1) < np.sqrt(1 - _STRANGE**2)
    return at[kept], nearest[kept], strange[kept]
