"""What a structured-light camera on the car makes of a scene: a gray image and a depth map."""

import cv2
import numpy as np

from dmcep.data.synth.scene import Scene

COUNTS_PER_MM = 20


def weather(scene: Scene, hard: bool = False) -> None:
    """Oil and dust. They change the gray image alone, and are no defect."""
    rng = scene.rng
    patches = scene.noise(rng.uniform(70, 150)) + 0.3 * scene.noise(18)
    oil = np.clip((patches - rng.uniform(1.2, 2.4) + 0.7 * hard) * 3, 0, 1)
    dust = np.clip((-patches - rng.uniform(0.3, 1.8)) * 0.5, 0, 0.55)
    scene.albedo *= 1 - rng.uniform(0.35, 0.7) * oil
    scene.albedo += dust * (0.62 - scene.albedo)
    scene.gloss += 0.4 * oil - dust * scene.gloss


def photograph(scene: Scene, hard: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit gray image, and 16-bit distance from the camera with 0 in its holes."""
    rng, height, pixel_mm = scene.rng, scene.height, scene.pixel_mm
    smooth = _blur(height, 0.9 / pixel_mm)
    slope_x = cv2.Sobel(smooth, cv2.CV_32F, 1, 0, scale=1 / (8 * pixel_mm))
    slope_y = cv2.Sobel(smooth, cv2.CV_32F, 0, 1, scale=1 / (8 * pixel_mm))
    upright = 1 / np.sqrt(1 + slope_x**2 + slope_y**2)

    lean_x, lean_y = rng.uniform(-0.45, 0.45, 2).tolist()
    facing = np.clip((1 - slope_x * lean_x - slope_y * lean_y) * upright, 0, None)
    facing /= float(np.sqrt(1 + lean_x**2 + lean_y**2))
    shade = _cast_shadow(scene, lean_x, lean_y)
    hollow = np.clip((_blur(height, 9 / pixel_mm) - height) / 28, 0, 0.6)
    shine = scene.gloss * facing**24 * (1 - shade)
    light = scene.albedo * (0.45 * (1 - hollow) + 0.65 * facing * (1 - 0.7 * shade)) + 0.2 * shine

    x, y = scene.axis[None] / scene.span_mm, scene.axis[:, None] / scene.span_mm
    light *= (1 - rng.uniform(0, 0.8) * (x**2 + y**2)) * rng.uniform(0.55, 1.35)
    if rng.random() < 0.3:  # The shadow of a mast or of the car.
        edge = x * rng.normal() + y * rng.normal() + rng.uniform(-0.3, 0.3)
        light *= 1 - rng.uniform(0.3, 0.6) * np.clip(edge * 30, 0, 1)
    if hard:  # The shadows of trees and of the car's frame, and the car's own motion.
        dappled = scene.noise(rng.uniform(90, 260)) - rng.uniform(0, 1.2)
        light *= 1 - rng.uniform(0.3, 0.65) * np.clip(4 * dappled, 0, 1)
        light = cv2.blur(light, (1, 1 + 2 * round(rng.uniform(0, 8) / pixel_mm)))
    glare = np.zeros_like(light)
    if rng.random() < 0.3:
        spot_x, spot_y = rng.uniform(-0.4, 0.4, 2).tolist()
        spot = np.exp(-((x - spot_x) ** 2 + (y - spot_y) ** 2) / rng.uniform(0.005, 0.03))
        glare = spot * (0.35 + scene.gloss) * rng.uniform(0.4, 1)
    grain = rng.standard_normal(light.shape, np.float32)
    gray = 255 * (light + glare) + grain * rng.uniform(1.5, 5)

    # The projected pattern is lost on walls, under glare, and in patches on wet ground.
    loss = 0.9 * (upright < 0.14) + 0.9 * glare + 0.5 * shine + 0.3 * scene.noise(12)
    holes = (loss > rng.uniform(1.0, 1.35)) | (scene.noise(45) > rng.uniform(2.3, 3.6))
    if hard:  # The camera looks along the track at a slant, and tall parts hide the laser's line.
        holes |= _cast_shadow(scene, 0, rng.choice([-1, 1]) * rng.uniform(0.2, 0.45)) > 0.5
    distance = rng.uniform(850, 950) + x * rng.normal(0, 3) + y * rng.normal(0, 3) - height
    distance += grain[::-1] * rng.uniform(0.4, 1.0) + 0.4 * scene.noise(30)
    depth = np.where(holes, 0, distance * COUNTS_PER_MM)
    return np.clip(gray, 0, 255).astype(np.uint8), depth.astype(np.uint16)


def _cast_shadow(scene: Scene, lean_x: float, lean_y: float) -> np.ndarray:
    blocked = np.zeros_like(scene.height)
    for rise in (7, 16, 32, 60, 100):
        reach = rise / scene.pixel_mm
        shift = np.array([[1, 0, -round(lean_x * reach)], [0, 1, -round(lean_y * reach)]], float)
        towards_light = cv2.warpAffine(scene.height, shift, blocked.shape, flags=cv2.INTER_NEAREST)
        np.maximum(blocked, towards_light - scene.height - rise, out=blocked)
    return _blur(np.clip(blocked / 4, 0, 1), 2.5 / scene.pixel_mm)


def _blur(values: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma_px)
