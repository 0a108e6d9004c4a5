"""A stretch of line as the car records it, with every object's place."""

import csv
from pathlib import Path

import numpy as np
import yaml

from dmcep.core.files import staged_folder
from dmcep.core.log import progress
from dmcep.core.parallel import ordered_map
from dmcep.data.synth import bscan, track
from dmcep.data.synth.scene import Solid
from dmcep.vision.images import encode
from dmcep.vision.instrument import PACKAGED, load_instrument

_START_M, _ADVANCE_MM, _PITCH_MM = 12_000.0, 800.0, 620.0
_CONCRETE, _SOUND_SHARE = 0.5, 0.85
_FILES_AT_ONCE = 50


def write_line(out: Path, count: int, seed: int, size: int, hard: bool = False) -> None:
    """images/, depth/, truth.csv, and the run.yaml that places the frames."""

    def seat(number: int, y_mm: float) -> tuple[list[Solid], list[np.ndarray], list[str]]:
        rng = np.random.default_rng([seed, 1, number + 2])
        return track.fitted_seat(0, y_mm, _CONCRETE, _SOUND_SHARE, rng, hard)

    with staged_folder(out) as stage:

        def write(frame: int) -> None:
            rng, middle_mm = np.random.default_rng([seed, 2, frame]), frame * _ADVANCE_MM
            near = range(round(middle_mm / _PITCH_MM) - 2, round(middle_mm / _PITCH_MM) + 3)
            solids = [solid for n in near for solid in seat(n, n * _PITCH_MM - middle_mm)[0]]
            solids += track.rail(np.random.default_rng(seed))
            scene = track.bare_slab(size, track.SPAN_MM, _CONCRETE, rng)
            bolts = track.bolt_boxes(0, (n * _PITCH_MM - middle_mm for n in near))
            gray, depth = track.shoot(scene, solids, size, np.array(bolts) if hard else None)
            for folder, suffix, pixels in ("images", ".jpg", gray), ("depth", ".png", depth):
                (stage / folder).mkdir(exist_ok=True)
                (stage / folder / f"{frame:06d}{suffix}").write_bytes(encode(pixels, suffix))

        for _ in progress(ordered_map(write, range(count)), "Rendering", count):
            pass
        with (stage / "truth.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(("chainage_m", "class", "x"))
            for number in range(-1, round((count - 1) * _ADVANCE_MM / _PITCH_MM) + 2):
                for box, name in zip(*seat(number, number * _PITCH_MM)[1:], strict=True):
                    x_mm, y_mm = (box[:2] + box[2:]) / 2
                    across = x_mm / track.SPAN_MM + 0.5
                    writer.writerow((f"{_START_M + y_mm / 1000:.3f}", name, f"{across:.3f}"))
        position = {
            "start_m": _START_M,
            "metres_per_frame": _ADVANCE_MM / 1000,
            "frame_length_m": track.SPAN_MM / 1000,
        }
        (stage / "run.yaml").write_text(yaml.safe_dump({"position": position}, sort_keys=False))


def write_strip(out: Path, count: int, seed: int) -> None:
    """One B-scan recording in images/, as `count` files that meet edge to edge, and truth.csv."""
    instrument = load_instrument(PACKAGED)
    rows: list[tuple[float, str, str | None]] = []
    with staged_folder(out) as stage:
        (stage / "images").mkdir()
        for first in range(0, count, _FILES_AT_ONCE):
            files = min(_FILES_AT_ONCE, count - first)
            rng = np.random.default_rng([seed, first])
            scan = bscan.render(instrument, files * instrument.width, rng, defect_share=0.15)
            for number, piece in enumerate(np.split(scan.image, files, 1), first):
                (stage / f"images/{number:06d}.png").write_bytes(encode(piece, ".png"))
            along = first + files * scan.labels.boxes[:, ::2].mean(1, dtype=float)
            places_m = along * instrument.width * instrument.mm_per_px / 1000
            names = (bscan.NAMES[kind] for kind in scan.labels.classes)
            rows += zip(places_m.round(3), names, scan.sides, strict=True)
        with (stage / "truth.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("chainage_m", "class", "side"), *rows])
