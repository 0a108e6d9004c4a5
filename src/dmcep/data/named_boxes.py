"""Labels that name each box's class and give its corners in pixels: Pascal VOC and LabelMe."""

import codecs
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from dmcep.core.config import LARGEST_JSON_MB, decoded_text
from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited
from dmcep.vision.images import read_header, read_pixels
from dmcep.vision.orientation import is_sideways

LARGEST_LABELS_MB = 4
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
NamedBox = tuple[str, float, float, float, float]
_VOC_CORNERS = "xmin", "ymin", "xmax", "ymax"
_DECLARATION = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


class PixelBox(NamedTuple):
    where: str
    name: str
    corners: Sequence[float]
    is_crowd: bool = False
    """An empty crowd region is no error, since it is never counted."""


@dataclass(frozen=True)
class NamedBoxes:
    """A frame's objects, each as its class's name and its corners in fractions."""

    source: Path
    rows: tuple[NamedBox, ...]
    size: tuple[float, float] = (1, 1)
    """The image's width and height, of which they are fractions."""
    crowd: tuple[NamedBox, ...] = ()

    def check_view(self, image: Path | None) -> None:
        """Raise if the boxes may have been drawn on the image as it is stored, not upright."""
        width, height = self.size
        header = read_header(image) if image and self.rows and width != height else None
        if not header or not is_sideways(header.orientation):
            return
        if (width - height) * (header.size[0] - header.size[1]) < 0:
            raise DmcepError(
                f"{self.source} gives {image} a size of {width:g}x{height:g}, but its EXIF "
                f"orientation turns it to {header.size[0]}x{header.size[1]}, so the boxes may "
                "belong to either view. Correct the size if they were drawn upright, and "
                "otherwise remove the image's orientation tag."
            )


def read_named(path: Path, image: Path | None) -> NamedBoxes:
    """One frame's VOC or LabelMe file."""
    return _read_voc(path, image) if path.suffix.lower() == ".xml" else _read_labelme(path, image)


def is_labelme(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb'"(shapes|imageData)"\s*:', file.read(2**16)))


@contextmanager
def json_labels(path: Path, kind: str, remedy: str) -> Iterator[Any]:
    """The file's content. JSON of another structure raises in the block, as it is taken apart."""
    content = read_limited(path, LARGEST_JSON_MB)
    try:
        yield json.loads(content)
    except _MALFORMED as error:
        if isinstance(error, UnicodeDecodeError):
            decoded_text(content, path)  # This raises, and names the line.
        raise DmcepError(f"{path} is broken or is not {kind} ({error!r:.100}). {remedy}") from error


def plain_name(name: str) -> str:
    """The same for names that look the same. A Mac, for one, writes an accent as its own letter."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def class_name(written: object) -> str:
    if written is None or not (name := plain_name(str(written))):
        raise ValueError("a class has no name")
    return name


def from_pixels(
    source: Path, objects: Iterable[PixelBox], stated_size: Sequence[Any], image: Path | None
) -> NamedBoxes:
    """Some tools write a size of 0x0, or none. The image then tells it."""
    width, height = (float(each or 0) for each in stated_size)
    if image and not (width and height):
        header = read_header(image)
        width, height = header.size if header else read_pixels(image).shape[1::-1]
    rows, crowd = list[NamedBox](), list[NamedBox]()
    for where, name, (x1, y1, x2, y2), is_crowd in objects:
        inside = 0 < (x1 + x2) / 2 < width and 0 < (y1 + y2) / 2 < height
        # Fractions written in place of pixels would make every box a dot in the corner.
        if not is_crowd and not (inside and x2 > x1 and y2 > y1 and max(x2, y2) > 1):
            raise DmcepError(
                f"{source}, {where}: the box from {x1:g}, {y1:g} to {x2:g}, {y2:g} is empty or "
                f"outside its image of {width:g}x{height:g}. Correct the box, in pixels, or the "
                "image's size."
            )
        box = name, x1 / width, y1 / height, x2 / width, y2 / height
        (crowd if is_crowd else rows).append(box)
    return NamedBoxes(source, tuple(rows), (width, height), tuple(crowd))


def _read_voc(path: Path, image: Path | None) -> NamedBoxes:
    try:
        root = ElementTree.fromstring(_xml_text(read_limited(path, LARGEST_LABELS_MB), path))
        if root.tag != "annotation":
            raise ValueError(f"it begins with <{root.tag}>")
        rows = []
        for number, each in enumerate(root.findall("object"), 1):
            name = class_name(each.findtext("name"))
            corners = [float(each.findtext(f"bndbox/{x}", "")) for x in _VOC_CORNERS]
            rows.append(PixelBox(f"object {number}", name, corners))
        size = [root.findtext(f"size/{x}") for x in ("width", "height")]
        return from_pixels(path, rows, size, image)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DmcepError(
            f"{path} is broken or is not Pascal VOC ({error}). It needs an <annotation>, with a "
            "<bndbox> for each object."
        ) from error


def _xml_text(content: bytes, path: Path) -> str:
    """Python's XML parser knows no multi-byte encoding, such as GBK, so it is given text."""
    declared = _DECLARATION.match(content)
    marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = declared[1].decode() if declared else "UTF-16" if marked else "UTF-8"
    return decoded_text(content, path, encoding)


def _read_labelme(path: Path, image: Path | None) -> NamedBoxes:
    with json_labels(path, "LabelMe JSON", "Save it again.") as content:
        size = content.get("imageWidth"), content.get("imageHeight")
        rows = [
            PixelBox(f"shape {number}", class_name(shape["label"]), _bounds(shape))
            for number, shape in enumerate(content["shapes"], 1)
            if shape.get("shape_type") not in ("point", "points")  # They are keypoints.
        ]
        return from_pixels(path, rows, size, image)


def _bounds(shape: dict[str, Any]) -> list[float]:
    points = np.array(shape["points"], float).reshape(-1, 2)
    if shape.get("shape_type") == "circle":  # Its centre, and a point on its edge.
        points = points[0] + math.dist(*points) * np.array([[-1], [1]])
    return [*points.min(0).tolist(), *points.max(0).tolist()]
