"""Camera images of any bit depth as 8 bits, and quick resizing by area."""

import cv2
import numpy as np

from dmcep.core.errors import StreamError

MOST_HALVINGS = 3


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
    return (image >> (bits - 8)).astype(np.uint8)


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


def halved(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Most of the way down to `size`. OpenCV halves many times faster than it scales freely."""
    for _ in range(MOST_HALVINGS):
        height, width = pixels.shape[:2]
        if width % 2 or height % 2 or width < 3 * size[0] or height < 3 * size[1]:
            break
        pixels = by_area(pixels, (width // 2, height // 2))
    return pixels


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
