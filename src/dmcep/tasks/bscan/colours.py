"""The colours that an instrument's pictures use, for a draft of its profile."""

import math

import cv2
import numpy as np

from dmcep.tasks.bscan import blends
from dmcep.tasks.bscan.blends import TO_YCC, VIVID
from dmcep.tasks.bscan.layout import INK, contrast, text_boxes
from dmcep.tasks.bscan.palette import FAINT
from dmcep.vision.instrument import LEAST_COLOUR_DISTANCE, Instrument, Rgb

_MOST_COLOURS, _LARGE_STROKE_PX = 24, 12
_SAME_HUE, _NEAR_HUE, FAR_HUE = np.cos(np.radians([12, 14, 24]))


def echo_colours(views: list[np.ndarray], draft: Instrument) -> list[Rgb]:
    return (_soft_colours if draft.soft_edges else _exact_colours)(views, draft)


def is_soft(views: list[np.ndarray], background: np.ndarray) -> bool:
    """Whether the panes have many more colours than probes could account for."""
    for view in views:
        view = view.copy()
        for box in text_boxes(view, background):
            box.of(view)[:] = background
        if len(counted(view[contrast(view, background) > 0])[0]) > _MOST_COLOURS:
            return True
    return False


def _exact_colours(views: list[np.ndarray], draft: Instrument) -> list[Rgb]:
    background, marked = np.array(draft.background[::-1]), []
    for view in views:
        ink = contrast(view, background) > INK / 2
        for row in draft.lines:
            ink[row] &= contrast(view[row], np.array(draft.no_echoes[1][::-1])) > FAINT
        marked.append(view[ink])
    colours: list[Rgb] = []
    for colour in map(to_rgb, counted(np.concatenate(marked))[0]):
        visible = math.dist(colour, draft.background) >= LEAST_COLOUR_DISTANCE
        if visible and all(math.dist(colour, x) > FAINT for x in colours):
            colours.append(colour)
    return colours


def _soft_colours(views: list[np.ndarray], draft: Instrument) -> list[Rgb]:
    """The hues that whole strokes share. Where two strokes cross, theirs is a mixture."""
    background = np.array(draft.background[::-1], np.float32)
    line = TO_YCC @ (np.array(draft.no_echoes[1][::-1], np.float32) - background)
    parts, count = [], 0
    for view in views:
        signal = blends.without_lines(blends.against(view, background), list(draft.lines), line)
        at, own, around = blends.inked(signal, INK * 0.7)
        strength = np.zeros(view.shape[:2], np.float32)
        strength.ravel()[at] = np.linalg.norm(own, axis=1)
        core = strength > 0.6 * cv2.dilate(strength, np.ones((7, 7), np.uint8))
        more, labels = cv2.connectedComponents(core.astype(np.uint8))
        kept = core.ravel()[at] & (strength.ravel()[at] > 1.2 * INK)
        parts.append((own[kept], blends.hue_of(around[kept]), labels.ravel()[at[kept]] + count))
        count += more
    own, hues, strokes = (np.concatenate(each) for each in zip(*parts, strict=True))
    free, sizes = np.ones(len(hues), bool), np.bincount(strokes)
    found: list[np.ndarray] = []
    # Large strokes first: JPEG fades the chroma of small ones, which then seem another colour.
    for least_px in _LARGE_STROKE_PX, 2:
        while (ready := free & (sizes[strokes] >= least_px)).sum() > 1:
            tried = hues[ready][:: ready.sum() // 300 + 1]
            hue = tried[(tried @ tried.T > _SAME_HUE).sum(1).argmax()]
            for _ in range(3):
                hue = blends.unit(hues[ready & (hues @ hue > _SAME_HUE)].sum(0))
            members = ready & (hues @ hue > _SAME_HUE)
            free &= hues @ hue < _NEAR_HUE
            pure = np.bincount(strokes[members], minlength=len(sizes)) > 0.7 * sizes
            members &= pure[strokes]
            if members.sum() < 4:
                continue
            colour = _fullest(blends.unit(hue / VIVID), own[members], background)
            known = (np.reshape(found, (-1, 3)) - background) @ TO_YCC.T
            if not found or blends.likeness(hue[None] / VIVID, known).max() < (
                _SAME_HUE if least_px > 2 else FAR_HUE
            ):
                found.append(colour)
                # Dark pink and light pink have one hue.
                cover = blends.covers(own[members], (TO_YCC @ (colour - background))[None])[:, 0]
                fullest = np.zeros(len(sizes))
                np.maximum.at(fullest, strokes[members], cover)
                weak = members & ((fullest < 0.6) & (sizes >= _LARGE_STROKE_PX))[strokes]
                if len({*strokes[weak]}) > 1:
                    found.append(_fullest(blends.unit(hue / VIVID), own[weak], background))
    return [to_rgb(x) for x in found if math.dist(x, background) > 2 * LEAST_COLOUR_DISTANCE]


def colour_of(pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    """That of a line or a word: the median of its stronger pixels."""
    strength = contrast(pixels, background)
    strong = np.percentile(strength[strength >= min(INK / 3, strength.max())], 80)
    return np.asarray(np.median(pixels[strength >= 0.7 * strong], 0))


def counted(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct colours, the commonest first, and their counts."""
    codes, counts = np.unique(pixels.astype(int) @ [65536, 256, 1], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return codes[order, None] >> np.array([16, 8, 0]) & 255, counts[order]


def to_rgb(bgr: np.ndarray) -> Rgb:
    blue, green, red = np.round(bgr).clip(0, 255).astype(int).tolist()
    return red, green, blue


def _fullest(hue: np.ndarray, pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The BGR colour of this hue that the fullest of `pixels` have."""
    bgr = (
        np.linalg.solve(TO_YCC, hue)
        * np.percentile(blends.covers(pixels, 100 * hue[None]), 85)
        * 100
    )
    return np.asarray((background + bgr).clip(0, 255))
