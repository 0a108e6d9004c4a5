"""What a few pictures tell of their instrument: everything but the probes' names and the scale."""

import itertools
import math
from dataclasses import replace

import cv2
import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.sequences import runs
from dmcep.tasks.bscan import layout
from dmcep.tasks.bscan.blends import TO_YCC, is_blend, likeness
from dmcep.tasks.bscan.colours import FAR_HUE, colour_of, counted, echo_colours, is_soft, to_rgb
from dmcep.tasks.bscan.layout import INK, Box, contrast, line_rows
from dmcep.tasks.bscan.palette import FAINT, colour_map
from dmcep.tasks.bscan.panes import pane_pixels, panes_in
from dmcep.vision.instrument import LEAST_COLOUR_DISTANCE, Instrument, Pane, Rgb

_ZONE_ENDS = np.array([0.32, 0.78, 0.96])
"""Where head, web and base usually end, in fractions of a pane."""
_END_PX = 4096


def survey_instrument(
    images: list[np.ndarray], mm_per_px: float, grid: tuple[int, int] | None = None
) -> Instrument:
    """A profile in which every echo's colour is one of probe A's, the commonest first.

    `grid` is the number of panes across and down, for those that nothing in the picture parts.
    """
    # Of a long strip, the two ends.
    images = [np.hstack([x[:, :_END_PX, :3], x[:, _END_PX:, :3][:, -_END_PX:]]) for x in images]
    image, background = images[0], layout.background_of(images[0])
    bands = layout.shaded_bands(image, background)
    for each, (box, shade) in itertools.product(images, bands):
        box.of(each)[contrast(box.of(each), shade) <= 8] = background
    boxes = layout.find_panes(image, background, grid)
    width, height = boxes[0].width, boxes[0].height
    if width < 64 or height < 32:
        raise DmcepError("The panes would be too small to show a rail. Check `--panes`.")
    numbered = [f"rail {n + 1}" for n in range(len(boxes))]
    names = {1: [""], 2: ["left", "right"]}.get(len(boxes), numbered)
    draft = Instrument(
        *(min(width, 8192), height, mm_per_px, to_rgb(background), None, (1, 2, 3)),
        probes={"A": to_rgb((background + 128) % 256)},
        picture=image.shape[1::-1],
        panes=tuple(Pane(x.left, x.top, width, name) for x, name in zip(boxes, names, strict=True)),
    )
    if (contrast(_views(images, draft)[0], background) > FAINT).mean() > 0.5:
        raise DmcepError("The first picture has no plain background. Give a B-scan.")
    draft = replace(draft, soft_edges=is_soft(_views(images, draft), background))
    draft, marks = _with_lines(draft, image, background)
    for pane in draft.panes:
        pixels = pane_pixels(image, draft, pane)
        found = [*layout.text_boxes(pixels, background), *_uprights(pixels, background)]
        marks += [_moved(box, pane, height) for box in found]
    plain = replace(draft, blanked=tuple((x.left, x.top, x.width, x.height) for x in marks))
    colours = echo_colours(_views(images, plain), plain)
    # A grid's colour is no probe's, though one of its lines was missed.
    lines = [x.of(image) for x in marks if min(x.width, x.height) < 5]
    grid_colours = [to_rgb(colour_of(line, background)) for line in lines]
    in_grid = [x for x in colours if sum(math.dist(x, y) <= FAINT for y in grid_colours) >= 6]
    colours = [x for x in colours if x not in in_grid or math.dist(x, draft.background) > 250]
    if not colours:
        raise DmcepError("No echo was found. Give pictures that show some, such as of a joint.")
    draft = replace(draft, probes={f"A{n}": colour for n, colour in enumerate(colours, 1)})
    draft = _ignoring(draft, marks, colours, image)
    draft = replace(draft, ignored=(*draft.ignored, *{to_rgb(shade) for _, shade in bands}))
    return _with_echoes(draft, _views(images, draft))


def _moved(box: Box, pane: Pane, height: int) -> Box:
    right, bottom = min(box.right, pane.width), min(box.bottom, height)
    return Box(box.left + pane.x, box.top + pane.y, right + pane.x, bottom + pane.y)


def _views(images: list[np.ndarray], draft: Instrument) -> list[np.ndarray]:
    return [pane_pixels(x, draft, pane) for x in images for pane in panes_in(x, draft)]


def _with_lines(
    draft: Instrument, image: np.ndarray, background: np.ndarray
) -> tuple[Instrument, list[Box]]:
    """With the lines of the commonest colour, and the zones. Other lines are returned as marks."""
    views = _views([image], draft)
    found = [
        {row: colour_of(x[row], background) for row in line_rows(x, background)} for x in views
    ]
    heavy = np.max([(contrast(x, background) > INK).mean(1) for x in views], 0) > 0.2
    for view, own in zip(views, found, strict=True):
        # A bottom echo without a gap: low down, and in a colour of its own that echoes have too.
        rest = np.delete(view, list(own), 0)
        for row, colour in list(own.items()):
            alone = all(abs(x - row) < 5 or math.dist(colour, own[x]) > 2.5 * INK for x in own)
            bright = contrast(colour, background) > 200 or (contrast(rest, colour) < INK).sum() > 20
            if row > 0.6 * draft.height and alone and bright:
                del own[row]
    shared = {row: x for row, x in found[0].items() if all(row in own for own in found)}

    def like(colour: np.ndarray) -> list[int]:
        line, least = TO_YCC @ (colour - background), 0.3
        if not draft.soft_edges:
            return [row for row, x in shared.items() if math.dist(x, colour) <= FAINT]
        return [r for r, x in shared.items() if is_blend(TO_YCC @ (x - background), line, least)]

    def rank(colour: np.ndarray) -> tuple[int, int]:
        """A grid has more lines than the three boundaries, and is fainter."""
        return min(len(like(colour)), 3), int(contrast(colour, background))

    best = max(shared.values(), key=rank) if shared else None
    drawn = [] if best is None else like(best)
    marks = [
        _moved(Box(0, row, pane.width, row + 1), pane, draft.height)
        for pane, own in zip(draft.panes, found, strict=True)
        for row in own
        if row not in drawn
    ]
    lined = np.isin(np.arange(draft.height), drawn if len(drawn) > 2 else list(shared))
    traced = np.setdiff1d(np.flatnonzero(heavy), [row for own in found for row in own])
    ends = _zone_ends([(a + b - 1) // 2 for a, b in runs(lined)], traced, draft.height)
    line_colour = None if best is None else to_rgb(best)
    drawn_rows = tuple(drawn) if drawn and tuple(drawn) != ends else None
    return replace(draft, line_colour=line_colour, line_rows=ends, drawn_rows=drawn_rows), marks


def _zone_ends(lines: list[int], traced: np.ndarray, height: int) -> tuple[int, int, int]:
    """The lines nearest to where the zones usually end, or else those places."""
    lines = [row for row in lines if row > 0.15 * height]
    foot = int(traced[-1]) + 3 if len(traced) and traced[-1] > 0.6 * height else 0
    ends = _ZONE_ENDS * (foot / _ZONE_ENDS[-1] if foot else height)
    if len(lines) == 3 and lines[-1] >= foot - 12:
        ends = np.array(lines)
    else:
        zones = {row: int(np.argmin(abs(ends - row))) for row in lines}
        for zone, due in enumerate(ends.tolist()):
            near = [
                x for x in lines if zones[x] == zone and abs(x - due) < height / (5, 5, 20)[zone]
            ]
            ends[zone] = min(near, key=lambda row: abs(row - due), default=due)
    head, web, base = ends.round().astype(int).tolist()
    return head, web, min(base, height - 1)


def _uprights(pixels: np.ndarray, background: np.ndarray) -> list[Box]:
    """The lines of a grid, and a cursor."""
    columns = np.isin(np.arange(pixels.shape[1]), line_rows(pixels.swapaxes(0, 1), background))
    return [Box(start, 0, end, len(pixels)) for start, end in runs(columns)]


def _ignoring(
    draft: Instrument, marks: list[Box], colours: list[Rgb], image: np.ndarray
) -> Instrument:
    """Marks are ignored by their colour, since they may move, or else blanked where they are."""
    background, ignored, blanked = np.array(draft.background[::-1]), list[Rgb](), []
    for box in marks:
        pixels = box.of(image).reshape(-1, 3)
        colour = to_rgb(colour_of(pixels, background))
        if draft.soft_edges and contrast(np.array(colour[::-1]), background) < 0.75 * INK:
            continue  # Too faint to pass for an echo.
        apart = all(math.dist(colour, x) > 2 * LEAST_COLOUR_DISTANCE for x in colours)
        is_line = min(box.width, box.height) < 5
        if draft.soft_edges and not is_line:  # Faded echoes would pass for text of their hue.
            hues = (np.array([colour, *colours])[:, ::-1] - background) @ TO_YCC.T
            apart = apart and likeness(hues[:1], hues[1:]).max() < FAR_HUE
        shades = counted(pixels)[0]
        if apart and all(math.dist(colour, x) > FAINT for x in ignored):
            ignored.append(colour)
        if not apart or not (is_line or (len(shades) < 3 and not draft.soft_edges)):
            blanked.append((box.left, box.top, box.width, box.height))
    if not draft.soft_edges:  # What is too faint to be an echo.
        views = _views([image], replace(draft, blanked=tuple(blanked)))
        faint = np.concatenate([x[contrast(x, background) <= INK / 2] for x in views])
        ignored += [
            to_rgb(x) for x in counted(faint)[0] if to_rgb(x) not in (*ignored, draft.background)
        ]
    return replace(draft, ignored=tuple(ignored), blanked=tuple(blanked))


def _with_echoes(draft: Instrument, views: list[np.ndarray]) -> Instrument:
    """With what the echoes themselves tell: the size of noise, and whether panes share a rail."""
    maps, count = [colour_map(view, draft, checked=False) for view in views], len(draft.panes)
    sizes = np.concatenate([cv2.connectedComponentsWithStats(x)[2][1:, -1] for x in maps])
    # Lone pixels are noise, unless the instrument draws its echoes as dots.
    draft = replace(draft, speck_px=int((sizes == 1).sum() < sizes.sum() / 2))
    pixels = np.array([np.bincount(x.ravel(), minlength=len(draft.probes) + 1)[1:] for x in maps])
    pixels = pixels.reshape(-1, count, len(draft.probes)).sum(0)
    shown = pixels > pixels.max(0) / 20
    traced = sum((x[draft.line_rows[1] :] > 0).any(0).mean() > 0.4 for x in maps[:count])
    if traced == 1 and shown.sum(0).max() == 1 and (pixels.sum(1) > 30).all():
        return replace(draft, panes=tuple(replace(pane, rail="") for pane in draft.panes))
    return draft
