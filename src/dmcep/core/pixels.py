"""Camera images of any bit depth as 8 bits, and quick resizing by area."""

import cv2
import numpy as np

from dmcep.core.errors import StreamError

MOST_HALVINGS = 3


def eight_bit(image: np.ndarray) -> np.ndarray:
    """Height x width x 1, 3 or 4 channels of uint8."""
    if not isinstance(image, np.ndarray) or not image.size:
        raise StreamError("image", "is not an array of pixels. Check that its file was read.")
    if image.dtype not in (np.uint8, np.uint16) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise StreamError(
            "image",
            f"is {image.dtype} with shape {image.shape}, not a gray or colour picture. Save it "
            "with 8, 12 or 16 bits, and check that image and depth are not swapped.",
        )
    image = np.atleast_3d(image)
    if image.dtype == np.uint16:
        image = (image >> _spare_bits(image[..., :3])).astype(np.uint8)
    return image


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


def _spare_bits(image: np.ndarray) -> int:
    """No file says whether its 16 bits hold 12, so the values must."""
    peak = int(image.max())
    if peak >= 2**14:
        return 8
    # A dark frame still shows whether it was widened from 8 bits.
    sample = image[::7, ::7]
    if not (sample % 257).any() or not (sample % 256).any():
        return 8
    if 2**10 <= peak < 2**12 or not (sample % 16).any():
        return 4 if peak < 2**12 else 8
    raise StreamError(
        "image",
        f"has 16 bits and no value above {peak}, so it may be a dark picture, one of 8, 10 or 14 "
        "bits, or a depth map. Save it with 8 bits, and check that the streams are not swapped.",
    )
