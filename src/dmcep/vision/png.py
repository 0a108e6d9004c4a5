"""Gray PNGs, quickly. At 2048² the depth map's inflation is most of the service's work.

ISA-L inflates about twice as fast as zlib, but no PNG reader uses it. So it inflates the rows, and
Pillow gets them as an uncompressed stream, on which it has only to undo the rows' filters.
"""

import struct

import numpy as np
from isal import isal_zlib
from PIL import Image

_MODES = {1: ("L", "L"), 2: ("I;16", "I;16B")}
"""By bytes to a pixel: Pillow's mode, and that of the stored rows."""
_SIGNATURE_BYTES, _LARGEST_BLOCK = 8, 65535


def is_plain_gray(content: bytes) -> bool:
    """Whether this is a PNG of 8 or 16 bits of gray, not interlaced."""
    gray = content[24:29] in (b"\x08\0\0\0\0", b"\x10\0\0\0\0")
    return gray and content.startswith(b"\x89PNG")


def read_gray(content: bytes, size: tuple[int, int]) -> np.ndarray:
    """Raises ValueError if the rows are cut short or fail their checksum."""
    mode, raw_mode = _MODES[depth := content[24] // 8]
    inflater, expected = isal_zlib.decompressobj(), size[1] * (1 + size[0] * depth)
    try:
        rows = memoryview(inflater.decompress(_image_data(content), expected + 1))
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ValueError(str(error)) from error
    if len(rows) != expected or not inflater.eof:
        raise ValueError("the image data has the wrong length")
    stream: list[bytes | memoryview] = [b"\x78\x01"]
    for start in range(0, expected, _LARGEST_BLOCK):
        block = rows[start : start + _LARGEST_BLOCK]
        stream += struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF), block
    return np.asarray(Image.frombytes(mode, size, b"".join(stream), "zip", raw_mode))


def _image_data(content: bytes) -> bytes:
    at, whole, parts = _SIGNATURE_BYTES, memoryview(content), []
    while at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        if kind == b"IDAT":
            parts.append(whole[at + 8 : at + 8 + length])
        at += length + 12
    return b"".join(parts)
