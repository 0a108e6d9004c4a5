"""Camera images of any bit depth as 8 bits, and quick resizing by area."""

from collections.abc import Iterator

import cv2
import numpy as np

from dmcep.core.errors import StreamError
from dmcep.vision.area import area_sums, has_short_period

MOST_HALVINGS = 3
_BAND_PIXELS = 2**19


def eight_bit(image: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Height x width x 1, 3 or 4 channels of uint8. `bits` of a 16-bit image are used."""
    if not isinstance(image, np.ndarray) or not image.size:
        raise StreamError("image", "is not an array of pixels. Check that its file was read.")
    is_picture = image.ndim > 1 and image.shape[2:] in ((), (1,), (3,), (4,))
    if image.dtype not in (np.uint8, np.uint16) or not is_picture:
        raise StreamError(
            "image",
            f"is {image.dtype} with shape {image.shape}, not a gray or colour picture. Give rows "
            "and columns of 8 to 16 bits, and check that image and depth are not swapped.",
        )
    image = np.atleast_3d(image)
    if image.dtype == np.uint8:
        return image
    peak = int(image[..., :3].max())
    if not (bits := bits or evident_bits(image[::7, ::7, :3], peak)):
        raise StreamError(
            "image",
            f"has 16 bits and no value above {peak}, so it may be a dark picture, one of 8, 10 or "
            "14 bits, or a depth map. State the sensor's `image_bits`, or save it with 8 bits, "
            "and check that the streams are not swapped.",
        )
    if peak >> bits:
        raise StreamError(
            "image",
            f"has values up to {peak}, but the sensor is taken to have {bits} bits. State its "
            "`image_bits`, or save it with 8 bits, and check that the streams are not swapped.",
        )
    return np.right_shift(image, bits - 8, np.empty(image.shape, np.uint8), casting="unsafe")


def viewable(image: np.ndarray) -> np.ndarray:
    """As `eight_bit`, for pictures that only people see: any bit depth will do."""
    if image.dtype != np.uint16:
        return eight_bit(image)
    peak = int(np.atleast_3d(image)[..., :3].max())
    return eight_bit(image, max(peak.bit_length(), 8))


def with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    image = np.atleast_3d(image)[..., :3]
    if image.shape[2] == channels:
        return image
    code = cv2.COLOR_BGR2GRAY if channels == 1 else cv2.COLOR_GRAY2BGR
    return np.atleast_3d(cv2.cvtColor(image, code))


def shrunk(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bytes at `size` (width, height), each the mean of the area that it covers."""
    pixels = halved(pixels, size)
    if not has_short_period(pixels.shape, size):
        return by_area(pixels, size)
    sums, total = area_sums(pixels, size)
    return cv2.convertScaleAbs(sums, alpha=1 / total)


def quickly_resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """For pictures that only people see. To them it looks as `shrunk` does."""
    while pixels.shape[1] >= 2 * size[0] and len(pixels) >= 2 * size[1]:
        pixels = halve(pixels[: len(pixels) & ~1, : pixels.shape[1] & ~1], 1)
    return cv2.resize(pixels, size)


def halved(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Most of the way down to `size`. OpenCV halves many times faster than it scales freely."""
    if not (count := halvings(pixels.shape, size)):
        return pixels
    # OpenCV reads two rows at once, which defeats the prefetcher. A copy reads them in order.
    return np.concatenate([halve(pixels[rows].copy(), count) for rows in bands(pixels.shape)])


def halvings(shape: tuple[int, ...], size: tuple[int, int]) -> int:
    height, width = shape[:2]
    for count in range(MOST_HALVINGS):
        if width % 2 or height % 2 or width < 3 * size[0] or height < 3 * size[1]:
            return count
        height, width = height // 2, width // 2
    return MOST_HALVINGS


def halve(pixels: np.ndarray, count: int) -> np.ndarray:
    for _ in range(count):
        pixels = by_area(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels


def bands(shape: tuple[int, ...]) -> Iterator[slice]:
    """Rows that can be halved on their own, and that stay in a core's cache meanwhile."""
    step = max(_BAND_PIXELS // shape[1] >> MOST_HALVINGS, 1) << MOST_HALVINGS
    return (slice(start, start + step) for start in range(0, shape[0], step))


def by_area(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def evident_bits(sample: np.ndarray, peak: int) -> int | None:
    """The bit depth of 16-bit pixels, if a `sample` of them and their greatest value show it."""
    # Dark pixels still show whether they were widened from 8 bits.
    if peak >= 2**14 or not (sample % 257).any() or not (sample % 256).any():
        return 16
    if 2**10 <= peak < 2**12 or not (sample % 16).any():
        return 12 if peak < 2**12 else 16
    return None
