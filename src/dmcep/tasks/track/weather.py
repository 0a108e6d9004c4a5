"""Rain, snow and fog between the camera and the track. They change the image, and leave depth."""

import cv2
import numpy as np


def rain(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bright streaks that all lean one way, over wet and darker ground."""
    drops = _specks(image, rng.uniform(0.001, 0.005), rng)
    length, lean = int(rng.integers(7, 16)), rng.uniform(-0.4, 0.4)
    streak = np.zeros((length, length), np.float32)
    top, bottom = (round((length - 1) * (0.5 + side * lean)) for side in (-1, 1))
    cv2.line(streak, (top, 0), (bottom, length - 1), (1,))
    cover = cv2.GaussianBlur(cv2.filter2D(drops, -1, streak), (0, 0), 0.5) * 0.5
    return _veiled(image * np.float32(rng.uniform(0.65, 0.9)), cover, 220)


def snow(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sharp flakes near the ground, and a few blurred ones near the lens."""
    cover = np.zeros(image.shape[:2], np.float32)
    for sigma, share in (0.7, 0.008), (1.8, 0.001):
        flakes = _specks(image, share * rng.uniform(0.3, 1), rng)
        cover += cv2.GaussianBlur(flakes, (0, 0), sigma) * 7 * sigma**2
    return _veiled(image, cover, 250)


def fog(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An uneven veil, which takes contrast and a little sharpness."""
    coarse = rng.uniform(0.2, 0.6) + rng.uniform(-0.15, 0.15, (3, 3)).astype(np.float32)
    cover = cv2.resize(coarse, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    soft = np.atleast_3d(cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 0.9)))
    return _veiled(soft, cover, rng.uniform(150, 220))


KINDS = (rain, snow, fog)


def _specks(image: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    return (rng.random(image.shape[:2], np.float32) < share).astype(np.float32)


def _veiled(image: np.ndarray, cover: np.ndarray, brightness: float) -> np.ndarray:
    cover = cover.clip(0, 1)[..., None]
    return (image * (1 - cover) + brightness * cover).round().astype(np.uint8)
