"""A stretch of line as the car records it, with every object's place."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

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
_FRAME_S, _FIX_S, _FIX_NOISE_M = 0.04, 0.1, 0.1
_START_S, _MONTH_S = 1_799_000_000, 30 * 86_400
_LATER_START_MM, _DRIFT_M, _WORN_WHEEL = 330.0, 3.0, 1.003
_MENDED_SHARE, _NEW_SHARE, _LOST_FRAMES = 0.3, 0.05, (0.45, 0.6)


class _Camera(NamedTuple):
    rail: str
    along_m: float
    across_m: float


_CAMERAS = _Camera("left", 0.0, -0.75), _Camera("right", 1.3, 0.75)


@dataclass(frozen=True)
class Trip:
    both_rails: bool = False
    gnss: bool = False
    later: bool = False
    """A month on: defects are mended and new, frames are lost, and chainage is 3 m out."""

    def middle_mm(self, frame: float, camera: _Camera = _CAMERAS[0]) -> float:
        return frame * _ADVANCE_MM + self.later * _LATER_START_MM + 1000 * camera.along_m

    def time_s(self, frame: float) -> float:
        return _START_S + self.later * _MONTH_S + frame * _FRAME_S


def write_line(
    out: Path, count: int, seed: int, size: int, hard: bool = False, trip: Trip | None = None
) -> None:
    """images/ and depth/, or a folder of those for each rail; truth.csv; and run.yaml."""
    trip = trip or Trip()
    cameras = _CAMERAS[: 1 + trip.both_rails]
    lost = range(*(round(share * count) for share in _LOST_FRAMES)) if trip.later else ()
    shots = [(camera, frame) for camera in cameras for frame in range(count) if frame not in lost]
    with staged_folder(out) as stage:

        def write(shot: tuple[_Camera, int]) -> None:
            camera, frame = shot
            name = f"{1000 * trip.time_s(frame):.0f}" if trip.gnss else f"{frame:06d}"
            gray, depth = _frame(seed, camera, frame, size, hard, trip)
            for stream, suffix, pixels in ("images", ".jpg", gray), ("depth", ".png", depth):
                folder = stage / (camera.rail if trip.both_rails else "") / stream
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{name}{suffix}").write_bytes(encode(pixels, suffix))

        for _ in progress(ordered_map(write, shots), "Rendering", len(shots)):
            pass
        rows = [row for camera in cameras for row in _truth(seed, camera, count, hard, trip)]
        _write_csv(stage / "truth.csv", [rows[0].keys(), *(row.values() for row in rows)])
        if trip.gnss:
            _write_csv(stage / "gnss.csv", _fixes(seed, count, trip))
        (stage / "run.yaml").write_text(yaml.safe_dump(_settings(trip), sort_keys=False))


def _seat(
    seed: int, camera: _Camera, number: int, y_mm: float, hard: bool, later: bool
) -> tuple[list[Solid], list[np.ndarray], list[str]]:
    key = [seed, 1 + 2 * _CAMERAS.index(camera), number + 2]
    seat = track.fitted_seat(0, y_mm, _CONCRETE, _SOUND_SHARE, np.random.default_rng(key), hard)
    faulty, rng = set(seat[2]) != {track.NAMES[0]}, np.random.default_rng([*key, 1])
    if not later or rng.random() >= (_MENDED_SHARE if faulty else _NEW_SHARE):
        return seat
    return track.fitted_seat(0, y_mm, _CONCRETE, 1 if faulty else 0.3, rng, hard)


def _frame(
    seed: int, camera: _Camera, frame: int, size: int, hard: bool, trip: Trip
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, 2 + 2 * _CAMERAS.index(camera) + 4 * trip.later, frame])
    middle_mm = trip.middle_mm(frame, camera)
    nearest = round(middle_mm / _PITCH_MM)
    seats_mm = {n: n * _PITCH_MM - middle_mm for n in range(nearest - 2, nearest + 3)}
    seats = (_seat(seed, camera, *each, hard, trip.later) for each in seats_mm.items())
    solids = [solid for seat in seats for solid in seat[0]]
    solids += track.rail(np.random.default_rng(seed))
    scene = track.bare_slab(size, track.SPAN_MM, _CONCRETE, rng)
    bolts = track.bolt_boxes(0, seats_mm.values())
    return track.shoot(scene, solids, size, np.array(bolts) if hard else None)


def _truth(
    seed: int, camera: _Camera, count: int, hard: bool, trip: Trip
) -> Iterator[dict[str, str]]:
    """Each fastener at its true chainage. `before` is its class on the first trip."""
    first, last = (round(trip.middle_mm(each, camera) / _PITCH_MM) for each in (0, count - 1))
    for number in range(first - 1, last + 2):
        seat = partial(_seat, seed, camera, number, number * _PITCH_MM, hard)
        for box, name, before in zip(*seat(trip.later)[1:], seat(False)[2], strict=True):
            x_mm, y_mm = (box[:2] + box[2:]) / 2
            row = {
                "chainage_m": f"{_START_M + y_mm / 1000:.3f}",
                "class": name,
                "x": f"{x_mm / track.SPAN_MM + 0.5:.3f}",
            }
            # The car travels down the image, so its right is the image's left.
            right_m = camera.across_m * trip.both_rails - x_mm / 1000
            if trip.both_rails:
                outside = abs(right_m) > abs(camera.across_m)
                row |= {"rail": camera.rail, "rail_side": "field" if outside else "gauge"}
            if trip.gnss:
                row |= _on_the_map(y_mm / 1000, right_m)
            yield row | {"before": before} if trip.later else row


def _on_the_map(travelled_m: float, right_m: float) -> dict[str, str]:
    """The line leaves 48 N, 11 E to the east-north-east, in a right-hand curve of 400 m."""
    radius_m, north_degree_m, east_degree_m = 400, 111_190.3, 74_625.4
    centre_m = -1j * radius_m * np.exp(0.5j)
    place_m = centre_m - centre_m * (1 - right_m / radius_m) * np.exp(-1j * travelled_m / radius_m)
    return {
        "latitude": f"{48 + place_m.imag / north_degree_m:.8f}",
        "longitude": f"{11 + place_m.real / east_degree_m:.8f}",
    }


def _fixes(seed: int, count: int, trip: Trip) -> Iterator[Iterable[str]]:
    """From a second before the first frame until a second after the last."""
    rng = np.random.default_rng([seed, 5, trip.later])
    yield "time_s", "latitude", "longitude"
    for frame in np.arange(-1, count * _FRAME_S + 1, _FIX_S) / _FRAME_S:
        along_m, right_m = rng.normal((trip.middle_mm(frame) / 1000, 0), _FIX_NOISE_M)
        yield f"{trip.time_s(frame):.2f}", *_on_the_map(along_m, right_m).values()


def _settings(trip: Trip) -> dict[str, object]:
    advance_m = round(_ADVANCE_MM / 1000 * _WORN_WHEEL**trip.later, 4)
    position = {
        "start_m": _START_M + trip.middle_mm(0) / 1000 + trip.later * _DRIFT_M,
        **({"log": "gnss.csv"} if trip.gnss else {"metres_per_frame": advance_m}),
        "frame_length_m": track.SPAN_MM / 1000,
    }
    cameras = [{"name": each.rail, "source": each.rail, **each._asdict()} for each in _CAMERAS]
    return {
        **({"source": {"name_unit_s": 0.001}} if trip.gnss else {}),
        "position": position,
        **({"cameras": cameras} if trip.both_rails else {}),
    }


def _write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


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
        _write_csv(stage / "truth.csv", [("chainage_m", "class", "side"), *rows])
