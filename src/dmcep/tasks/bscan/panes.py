"""Between an instrument's whole picture and the rails that its panes show."""

from dataclasses import replace

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.vision.boxes import Labels
from dmcep.vision.instrument import Instrument, Pane


def panes_in(image: np.ndarray, instrument: Instrument) -> list[Pane]:
    """The panes of this picture. Stacked ones grow with it, and it may be one pane as a whole."""
    if not isinstance(image, np.ndarray) or image.ndim != 3 or image.shape[2] not in (3, 4):
        raise StreamError("image", "is no colour picture, and probes are told by their colours.")
    width, height = instrument.picture or (image.shape[1], instrument.height)
    remedy = "Export it unscaled, or give that instrument's profile."
    if image.dtype != np.uint8 or len(image) != height or not image.size:
        raise StreamError(
            "image",
            f"is {image.dtype} and {len(image)} pixels high, but the instrument profile says 8 "
            f"bits and {height}. {remedy}",
        )
    panes, more = instrument.panes or (Pane(0, 0, width),), image.shape[1] - width
    stacked = max(pane.x for pane in panes) < min(pane.x for pane in panes) + panes[0].width
    if more and not (stacked and width / 2 < panes[0].width > -more):
        raise StreamError(
            "image",
            f"is {image.shape[1]} pixels wide, but the profile's panes are for {width}. {remedy}",
        )
    return [replace(pane, width=pane.width + more) for pane in panes]


def pane_pixels(
    image: np.ndarray, instrument: Instrument, pane: Pane, first: int = 0, last: int | None = None
) -> np.ndarray:
    """A copy of a pane's columns, with the background in place of what is `blanked`."""
    left, right = pane.x + first, pane.x + (pane.width if last is None else last)
    pixels = np.array(image[pane.y : pane.y + len(instrument.rows_of(pane)), left:right, :3])
    for x, y, width, height in instrument.blanked:
        rows = slice(max(y - pane.y, 0), max(y + height - pane.y, 0))
        pixels[rows, max(x - left, 0) : max(x + width - left, 0)] = instrument.background[::-1]
    return pixels


def corner_of(box: np.ndarray, instrument: Instrument, rail: str) -> np.ndarray:
    """What to add to a box in a rail's pixels, to put it in the first pane that shows its row."""
    panes, row = instrument.only(rail).panes or (Pane(0, 0, 1),), int(box[1] + box[3]) // 2
    pane = next((each for each in panes if row in instrument.rows_of(each)), panes[0])
    return np.array([pane.x, pane.y - pane.first_row] * 2, np.float32)


def labels_of_rail(labels: Labels, instrument: Instrument, rail: str, width_px: int) -> Labels:
    """From fractions of a picture that is `width_px` wide, those on a rail in fractions of it."""
    assert instrument.picture is not None
    boxes = labels.boxes * ([width_px, instrument.picture[1]] * 2)
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    moved, kept = np.zeros_like(labels.boxes), np.zeros(len(boxes), bool)
    for pane in instrument.only(rail).panes:
        width, height = pane.width + width_px - instrument.picture[0], len(instrument.rows_of(pane))
        inside = (pane.x <= x) & (x < pane.x + width) & (pane.y <= y) & (y < pane.y + height)
        own = boxes[inside] - [pane.x, pane.y - pane.first_row] * 2
        moved[inside], kept = (own / ([width, instrument.height] * 2)).clip(0, 1), kept | inside
    crowd = labels.crowd and labels_of_rail(labels.crowd, instrument, rail, width_px)
    return Labels(moved[kept], labels.classes[kept], crowd)


def rails_picture(image: np.ndarray, instrument: Instrument) -> np.ndarray:
    """The rails below each other, each `instrument.height` high, with nothing around them."""
    if not instrument.panes:
        return image
    panes, background = panes_in(image, instrument), instrument.background[::-1]
    shape = len(instrument.rails) * instrument.height, panes[0].width, 3
    result = np.full(shape, background, np.uint8)
    for pane in panes:
        pixels = pane_pixels(image, instrument, pane)
        top = instrument.rails.index(pane.rail) * instrument.height + pane.first_row
        inked = (pixels != background).any(2)
        result[top : top + len(pixels)][inked] = pixels[inked]
    return result


def stacked(instrument: Instrument) -> Instrument:
    """The profile whose panes lie as `rails_picture` lays them."""
    height, rails = instrument.height, instrument.rails
    panes = tuple(Pane(0, index * height, 1, rail) for index, rail in enumerate(rails))
    return replace(instrument, picture=(1, len(rails) * height), panes=panes)
