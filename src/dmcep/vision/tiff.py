"""What a TIFF's pages hold. Line scanners save intensity and range as two pages of one file."""

from typing import IO, NamedTuple

from PIL import ExifTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2

_PREVIEW_OR_MASK = 0b101
_MOST_PAGES = 32
"""Enough for a pair and its pyramids. It also ends a chain of pages that loops."""


class Page(NamedTuple):
    size: tuple[int, int]
    """As stored."""
    channels: int
    orientation: int
    is_picture: bool
    """False for a thumbnail, a level of a pyramid or a mask."""


def pages(file: IO[bytes]) -> list[Page]:
    """From the tags alone, so also for pixels that Pillow cannot decode, such as float64."""
    start, tag, found = file.read(16), ExifTags.Base, list[Page]()
    tags = ImageFileDirectory_v2(start if 43 in start[2:4] else start[:8])  # 43 is BigTIFF.
    while tags.next and len(found) < _MOST_PAGES:
        file.seek(at := tags.next)
        tags.load(file)
        size = int(tags[tag.ImageWidth]), int(tags[tag.ImageLength])
        reduced = tags.get(tag.NewSubfileType, 0) & _PREVIEW_OR_MASK
        # Some writers add a thumbnail without saying so.
        small = bool(found) and 4 * size[0] <= found[0].size[0]
        reduced |= small and max(tags.get(tag.BitsPerSample, (1,))) <= 8
        channels, orientation = tags.get(tag.SamplesPerPixel, 1), tags.get(tag.Orientation, 1)
        found.append(Page(size, channels, orientation, not reduced))
        if tags.next == at:
            break
    return found
