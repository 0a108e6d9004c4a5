"""Finds the panes, lines and text in an instrument's picture, for a draft of its profile."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from dmcep.core.sequences import runs

INK = 40
"""How far from the background, in some channel, a mark is. JPEG's ripples mostly stay below."""
_DASH_GAP_PX, _LEAST_PX, _THICK_PX = 13, 48, 9


@dataclass(frozen=True)
class Box:
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def of(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.bottom, self.left : self.right]

    def padded(self, px: int) -> "Box":
        return Box(max(self.left - px, 0), max(self.top - px, 0), self.right + px, self.bottom + px)


def background_of(image: np.ndarray) -> np.ndarray:
    """Of the commonest colours, the one on which most small coloured marks lie."""
    plain = cv2.medianBlur(image, 15)
    codes = (plain[::3, ::3].reshape(-1, 3) // 8).astype(int) @ [1024, 32, 1]
    counts = np.bincount(codes)
    beneath = plain[np.ptp(image.astype(np.int16).T - plain.T, axis=0).T > 2 * INK]
    colours = [
        np.median(plain[::3, ::3].reshape(-1, 3)[codes == code], 0).round()
        for code in np.argsort(-counts)[:4]
        if counts[code] > counts.max() / 5
    ]
    return max(colours, key=lambda x: (contrast(beneath, x) < 8).sum())


def contrast(image: np.ndarray, colour: np.ndarray) -> np.ndarray:
    off = np.abs(image.astype(np.int16) - colour.astype(np.int16))
    return np.asarray(np.maximum(np.maximum(off[..., 0], off[..., 1]), off[..., 2]))


def line_rows(image: np.ndarray, background: np.ndarray) -> list[int]:
    """The rows of a pane that are solid or evenly dashed. The bottom echo is neither."""
    # Luma alone, where it shows them: JPEG spills a line's chroma into the rows beside it.
    luma = abs((image - background) @ [0.114, 0.587, 0.299])
    levels = np.percentile(luma, 88, axis=1)
    rows = []
    for row in np.flatnonzero(levels > INK / 3).tolist():
        ink = luma[row] > levels[row] / 2
        ripple = levels[row] < min(levels[max(row - 2, 0) : row + 3].max() / 4, 0.75 * INK)
        if ripple or ink.mean() < 0.14:
            continue
        # Echoes cross a line, so a few pixels may differ. Gaps at random in a trace repeat never.
        rarer = ink if ink.mean() < 0.5 else ~ink
        repeats = max((rarer[lag:] & rarer[:-lag]).sum() for lag in range(2, min(41, len(ink))))
        shares = cv2.blur(ink[None].astype(np.float32), (41, 1))
        dashed = ((shares > 0.02) & (shares < 0.98)).mean() > 0.9 and repeats > 0.8 * rarer.sum()
        covered = ink | (contrast(image[row], background) > 2 * INK)
        if dashed or covered.mean() > 0.985:
            rows.append(row)
    return rows


def text_boxes(image: np.ndarray, background: np.ndarray) -> list[Box]:
    """Words: marks of a letter's size in a row, some of which bend back over themselves."""
    strength = contrast(image, background)
    luma = abs((image - background) @ [0.114, 0.587, 0.299])
    ink = ((strength > 2 * INK) & (luma > 0.3 * cv2.dilate(luma, np.ones((5, 5))))).astype(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(ink)
    glyphs = np.zeros_like(ink)
    bent, found = [], []
    for label, (x, y, width, height, _) in enumerate(stats.tolist()):
        if label and 6 <= height <= 30 and width < 8 * height:
            box = Box(x, y, x + width, y + height)
            own = box.of(labels) == label
            box.of(glyphs)[:] = 1
            # A lone L or R in an upper corner has an upright stem, and an echo slopes.
            cornered = y < 12 and min(x, ink.shape[1] - x - width) < 16
            if cornered and height / 3 < width <= height and own[:, :2].mean(0).max() > 0.9:
                found.append(box.padded(2))
            strokes = np.diff(own, axis=0, prepend=False, append=False).sum(0) // 2
            if (strokes > 1).mean() > 0.35 and (strokes > 1).sum() > 1:
                bent.append(box)
    words = cv2.morphologyEx(glyphs, cv2.MORPH_CLOSE, np.ones((1, 15), np.uint8))
    for x, y, width, height, _ in cv2.connectedComponentsWithStats(words)[2][1:].tolist():
        letters = [b for b in bent if x <= b.left < x + width and y <= b.top < y + height]
        box = Box(x, y, x + width, y + height)
        hues = cv2.blur(box.of(image) - background, (3, 3))[box.of(ink) > 0]
        hues /= np.linalg.norm(hues, axis=1, keepdims=True).clip(1)
        plain = np.percentile(hues @ np.median(hues, 0), 10) > 0.97 if len(hues) else False
        tall = [b.width for b in letters if b.height > 0.55 * height]
        # Letters fill a row along their tops and one along their feet. A crack's strokes do not.
        filled, third = box.of(ink).mean(1), height // 3 + 1
        level = min(filled[:third].max(), filled[-third:].max()) > 0.25
        if plain and level and sum(tall) > max(width / 3, (0.9 if len(tall) > 1 else 2.5) * height):
            found.append(box.padded(2))
    return found


def find_panes(
    image: np.ndarray, background: np.ndarray, grid: tuple[int, int] | None
) -> list[Box]:
    """From top left, all of one size. Smaller parts, such as an A-scan, are left out."""
    strength = contrast(image, background)
    boxes = [
        _without_margins(image, background, pane)
        for area in _areas(strength)
        for column in _side_by_side(strength, area)
        for framed in _between_frames(strength, column, area)
        for pane in _stacked(image, background, framed)
    ]
    boxes = [box for box in boxes if min(box.width - 16, box.height + 16) >= _LEAST_PX]
    boxes = boxes or [Box(0, 0, *image.shape[1::-1])]
    largest = max(boxes, key=lambda box: box.width * box.height)
    alike = [x for x in boxes if abs(x.width - largest.width) <= largest.width / 10]
    alike = [x for x in alike if x.height > largest.height / 4]
    width = min(box.width for box in alike)
    alike.sort(key=lambda box: (box.top // _LEAST_PX, box.left))
    boxes = [replace(box, right=box.left + width) for box in alike]
    return _aligned(image, background, _split(boxes, grid) if grid else _joined(boxes))


def shaded_bands(image: np.ndarray, background: np.ndarray) -> list[tuple[Box, np.ndarray]]:
    """Zones of a pane that have another shade than the rest, and their colours."""
    strength = contrast(image, background)
    shaded = contrast(cv2.medianBlur(image, 9), background)
    areas, bands = _areas(strength), []
    for box in _areas(np.where((shaded > 8) & (shaded < 1.5 * INK), 0, 255).astype(np.int16)):
        beside = any(
            max(abs(box.left - x.left), abs(box.right - x.right)) < 6
            and min(abs(box.top - x.bottom), abs(box.bottom - x.top)) < 6
            for x in areas
        )
        # A toolbar has the window's whole width, and lies at its edge.
        if beside and box.top and box.bottom < len(image):
            bands.append((box.padded(3), np.median(box.of(image), (0, 1))))
    return bands


def _areas(strength: np.ndarray) -> list[Box]:
    """Rectangles of background, between the window's other parts."""
    kernel = np.ones((_THICK_PX, _THICK_PX), np.uint8)
    plain = cv2.medianBlur((strength <= 8).astype(np.uint8), 3)
    plain = cv2.morphologyEx(plain, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    joined = cv2.morphologyEx(plain, cv2.MORPH_CLOSE, kernel)
    # A bottom echo beside a line is as thick as a window's border, but not as even.
    even = (strength > 8) & (cv2.morphologyEx(strength, cv2.MORPH_GRADIENT, np.ones((3, 3))) < 16)
    borders = cv2.dilate(cv2.erode(even.astype(np.uint8), np.ones((5, 5))), np.ones((15, 41)))
    joined[(cv2.morphologyEx(plain, cv2.MORPH_CLOSE, np.ones((31, 1))) > 0) & (borders == 0)] = 1
    areas = []
    for x, y, width, height, pixels in cv2.connectedComponentsWithStats(joined)[2][1:].tolist():
        if min(width, height) >= _LEAST_PX * 2 / 3 and pixels > width * height / 2:
            box = Box(x, y, x + width, y + height)
            # A side panel or a toolbar cuts a corner out, or lies along an edge.
            for top, bottom in runs(box.of(joined).mean(1) > 0.3):
                band = replace(box, top=y + top, bottom=y + bottom)
                areas += [
                    _grown(strength, replace(band, left=x + left, right=x + right))
                    for left, right in runs(band.of(joined).mean(0) > 0.3)
                ]
    return [box for box in areas if box.width >= _LEAST_PX and box.height >= _LEAST_PX * 2 / 3]


def _grown(strength: np.ndarray, box: Box) -> Box:
    """Out to the edge, over the ripples that JPEG leaves beside it."""
    for side, way in ("left", -1), ("right", 1), ("top", -1), ("bottom", 1):
        for _ in range(_THICK_PX):
            wider = replace(box, **{side: getattr(box, side) + way})
            if min(wider.left, wider.top) < 0 or wider.of(strength).size == box.of(strength).size:
                break
            edge = wider.of(strength).take(0 if way < 0 else -1, int(side in ("left", "right")))
            if np.median(edge) > 8:
                break
            box = wider
    return box


def _walls(strength: np.ndarray) -> np.ndarray:
    """Which columns are mostly inked from top to bottom."""
    return np.asarray((strength > INK / 2).mean(0) > 0.7)


def _side_by_side(strength: np.ndarray, area: Box) -> list[Box]:
    """The stretches of an area along which lines or a bottom echo run."""
    ink = (area.of(strength) > INK / 2).astype(np.uint8)
    closed = cv2.morphologyEx(ink, cv2.MORPH_CLOSE, np.ones((1, _DASH_GAP_PX), np.uint8))
    length = max(_LEAST_PX, area.width // 8) | 1
    long = cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((1, length), np.uint8), borderValue=0)
    if long.sum(0).max() < 2:  # A trace wanders over a few rows.
        closed = cv2.dilate(closed, np.ones((5, 1), np.uint8))
        long = cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((1, length), np.uint8))
    rows = np.diff(long, axis=0, prepend=0).clip(0).sum(0)
    pieces = _lined(rows, length)
    drawn = (ink & (long > 0)).any(0) if long.any() else np.ones(area.width, bool)
    columns = []
    for left, right in pieces:
        left *= left > _DASH_GAP_PX
        right = area.width if right > area.width - _DASH_GAP_PX else right
        used = area.of(strength)
        if (lines := np.flatnonzero(long[:, left:right].mean(1) > 0.3)).size and np.ptp(lines) > 40:
            used = used[lines[0] : lines[-1]]
        columns += [
            replace(area, left=area.left + left + a, right=area.left + left + b)
            for a, b in _divided(_walls(used)[left:right], drawn[left:right])
        ]
    return columns


def _lined(lines: np.ndarray, least_px: int) -> list[tuple[int, int]]:
    """The panes' columns, from how many lines run through each. In doubt, all are one pane."""
    usual, any_line = np.percentile(lines, 75), np.flatnonzero(lines)
    if usual < 2:  # One trace alone breaks at every joint.
        return [(0, len(lines))]
    for fewest in usual / 2 * (usual > 2), 0:
        pieces = [x for x in runs(lines > fewest) if x[1] - x[0] >= least_px]
        widths = [end - start for start, end in pieces]
        alike = [x for x in widths if x > 0.9 * max(widths)]
        if sum(alike) > (0.5 if len(alike) > 1 else 0.7) * np.ptp(any_line) and (
            len(alike) > 1 or usual > 2
        ):
            return pieces
    return [(int(any_line[0]), int(any_line[-1]) + 1)]


def _divided(walls: np.ndarray, drawn: np.ndarray) -> list[tuple[int, int]]:
    """Within any frame, and in equal parts if a divider or a gutter parts it so."""
    width, edge = len(walls), _DASH_GAP_PX + 3
    framing = runs(walls)
    start = max((b for a, b in framing if a < edge and drawn[:a].sum() < 4), default=0)
    end = min((a for a, b in framing if b > width - edge and drawn[b:].sum() < 4), default=width)
    # Of a grid's many lines or a dashed line's many gaps, only one that is wider divides.
    for breaks in walls | ~drawn, walls:
        inner = [(a, b) for a, b in runs(breaks) if start + edge < a and b < end - edge]
        for count in 2, 3, 4:
            due = start + (end - start) * np.arange(1, count) / count
            slack = max((end - start) / 60, 4)
            near = [[(a, b) for a, b in inner if a - slack < at < b + slack] for at in due]
            far = {*inner}.difference(*near)
            others = max((b - a for a, b in far), default=0)
            wide = [[(a, b) for a, b in each if b - a > others] for each in near]
            if all(wide):
                starts = [start, *(each[-1][1] for each in wide)]
                return list(zip(starts, [*(each[0][0] for each in wide), end], strict=True))
    return [(start, end)]


def _between_frames(strength: np.ndarray, column: Box, area: Box) -> list[Box]:
    """The rows along which both sides of a frame run, or else all of them."""
    sides, upright = [], np.ones((_LEAST_PX - 1, 1), np.uint8)
    for edge in column.left - 1, column.right:
        strip = replace(column, left=max(edge - 2, area.left), right=min(edge + 3, area.right))
        ink = (strip.of(strength) > INK / 2).astype(np.uint8)
        sides.append((cv2.morphologyEx(ink, cv2.MORPH_OPEN, upright) if ink.size else ink).any(1))
    boxes = [
        replace(column, top=column.top + top, bottom=column.top + bottom)
        for top, bottom in runs(sides[0] & sides[1])
    ]
    return [_inside(strength, box) for box in boxes or [column]]


def _inside(strength: np.ndarray, box: Box) -> Box:
    """Without the lines along its top and bottom."""
    open_rows = np.flatnonzero(~_walls(box.of(strength).T))
    if not len(open_rows):
        return box
    return replace(box, top=box.top + int(open_rows[0]), bottom=box.top + int(open_rows[-1]) + 1)


def _stacked(image: np.ndarray, background: np.ndarray, box: Box) -> list[Box]:
    """Two panes if the lower half repeats the upper half's lines, and otherwise one."""
    strength = contrast(image, background)
    share = (box.of(strength) > INK / 2).mean(1)
    heavy = np.array([(a + b) // 2 for a, b in runs(share > 0.2)], int)
    levels = np.percentile(box.of(strength)[heavy], 85, axis=1) if len(heavy) else heavy
    for level in levels.tolist():  # A grid repeats too, but so it does after a single step.
        steps = np.diff(heavy[alike := abs(levels - level) < 0.3 * level])
        if len(steps) > 2 and np.mean(abs(steps - np.median(steps)) <= 2) > 0.6:
            heavy, levels = heavy[~alike], levels[~alike]
    best, shift = 1, 0
    for each in range(max(box.height // 3, _LEAST_PX), box.height * 2 // 3):
        close = abs(heavy[:, None] + each - heavy) <= 1
        score = close.any(1).sum() + (heavy[:, None] + each == heavy).sum() / 100
        if score > best + 0.005 and close.any(1).sum() >= max((len(heavy) - 3) / 2, 2):
            best, shift = score, each
    repeated = heavy[(abs(heavy[:, None] + shift - heavy) <= 1).any(1)]
    height = min(shift, box.height - shift)
    if not shift or repeated[0] >= height:
        return [box]
    return [
        _inside(strength, replace(box, top=box.top + top, bottom=box.top + top + height))
        for top in (0, shift)
    ]


def _without_margins(image: np.ndarray, background: np.ndarray, box: Box) -> Box:
    """Without rulers, a heading or a legend that no frame parts from the pane."""
    pixels = box.of(image)
    if min(box.width, box.height) < _LEAST_PX * 2 / 3:
        return box
    ink = (contrast(pixels, background) > 2 * INK).astype(np.uint8)
    ticks = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones((4, 1), np.uint8))
    margins = []
    for row in range(box.height):
        at = np.array([a for a, _ in runs(ticks[row] > 0)])
        even = len(at) > 5 and np.mean(abs(np.diff(at) - np.median(np.diff(at))) <= 1) > 0.75
        margins.append(even and np.ptp(at) > box.width / 2)
    # The ticks of a ruler are short. A grid's lines are not.
    rulers = [(a - 2, b + 2) for a, b in runs(np.array(margins)) if b - a < 25]
    heavy = np.flatnonzero(ink.mean(1) > 0.2).tolist()
    words = text_boxes(pixels, background)
    bare = ink.copy()
    for word in words:
        word.of(bare)[:] = 0
    # A label within the pane has echoes beside it, and a legend has none.
    spans = [(word.top, word.bottom) for word in words]
    bands = [(a, b) for a, b in spans if bare[a:b].sum() <= ink[a:b].sum() / 3]
    heavy = [x for x in heavy if not any(a <= x < b for a, b in [*rulers, *bands])]
    last = max(heavy, default=box.height * 0.85)
    top = max((b for a, b in rulers if b < box.height / 4), default=0)
    inset = min(box.left, image.shape[1] - box.right) > _DASH_GAP_PX
    if inset and not box.top:  # Nothing but a heading shows where such a pane begins.
        top = max([top, *(b for _, b in bands if b < box.height / 8 and bare[:b].sum() < 20)])
    lowest = max(last, box.height * 0.7)
    bottom = min((a for a, _ in [*rulers, *bands] if a > lowest), default=box.height)
    return replace(box, top=box.top + top, bottom=box.top + bottom)


def _split(boxes: list[Box], grid: tuple[int, int]) -> list[Box]:
    if (len({x.left // 20 for x in boxes}), len({x.top // 20 for x in boxes})) == grid:
        return boxes
    left, top = min(x.left for x in boxes), min(x.top for x in boxes)
    width = (max(x.right for x in boxes) - left) // grid[0]
    height = (max(x.bottom for x in boxes) - top) // grid[1]
    corners = [(left + x * width, top + y * height) for y, x in np.ndindex(grid[::-1])]
    return [Box(x, y, x + width, y + height) for x, y in corners]


def _joined(boxes: list[Box]) -> list[Box]:
    """Unequal boxes close above each other are the zones of one pane."""
    if max(x.height for x in boxes) < 1.15 * min(x.height for x in boxes):
        return boxes
    joined: list[Box] = []
    for box in boxes:
        above = [x for x in joined if abs(x.left - box.left) < 5 and 0 <= box.top - x.bottom < 12]
        if above:
            joined[joined.index(above[0])] = replace(above[0], bottom=box.bottom)
        else:
            joined.append(box)
    return [x for x in joined if x.height > 0.75 * max(each.height for each in joined)]


def _aligned(image: np.ndarray, background: np.ndarray, boxes: list[Box]) -> list[Box]:
    """Of one height, with their lines in the same rows."""
    boxes = [
        replace(box, top=max(x.top for x in boxes if abs(x.top - box.top) < box.height / 8))
        for box in boxes
    ]
    lines = [line_rows(box.of(image), background) for box in boxes]

    def offset(own: list[int]) -> int:
        shifts = sorted(range(-40, 41), key=abs)
        return max(shifts, key=lambda shift: len({x + shift for x in lines[0]} & {*own}))

    offsets = [offset(own) for own in lines]
    tops = [box.top + x - min(offsets) for box, x in zip(boxes, offsets, strict=True)]
    height = min(box.bottom - top for box, top in zip(boxes, tops, strict=True))
    return [replace(x, top=top, bottom=top + height) for x, top in zip(boxes, tops, strict=True)]
