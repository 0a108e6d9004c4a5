"""Writes rendered frames as a data set."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np
import yaml

from dmcep.core.files import staged_folder
from dmcep.core.log import progress
from dmcep.core.parallel import ordered_map
from dmcep.data.labels import format_labels
from dmcep.data.synth import bscan, track
from dmcep.vision.boxes import Labels
from dmcep.vision.images import encode
from dmcep.vision.instrument import PACKAGED, load_instrument

Render = Callable[[np.random.Generator], tuple[dict[str, np.ndarray], Labels]]
"""Gives a frame's pictures by the pattern of their file's name, and its labels."""


def split_counts(count: int) -> dict[str, int]:
    """The paper's 8:1:1."""
    held_out = max(round(count / 10), 1)
    return {"train": count - 2 * held_out, "val": held_out, "test": held_out}


def write_track_set(
    out: Path,
    counts: dict[str, int],
    seed: int,
    size: int,
    hard: bool = False,
    look_alikes: str | None = None,
) -> None:
    def render(rng: np.random.Generator) -> tuple[dict[str, np.ndarray], Labels]:
        gray, depth, labels = track.render(size, rng, hard, look_alikes)
        return {"images/{}.jpg": gray, "depth/{}.png": depth}, labels

    with staged_folder(out) as stage:
        _write_set(stage, counts, seed, render, {"names": list(track.NAMES)})


def write_bscan_set(out: Path, counts: dict[str, int], seed: int) -> None:
    instrument = load_instrument(PACKAGED)

    def render(rng: np.random.Generator) -> tuple[dict[str, np.ndarray], Labels]:
        scan = bscan.render(instrument, instrument.width, rng)
        return {"images/{}.png": scan.image}, scan.labels

    with staged_folder(out) as stage:
        (stage / "instrument.yaml").write_bytes((files("dmcep") / f"{PACKAGED}.yaml").read_bytes())
        facts = {"names": list(bscan.NAMES), "instrument": "instrument.yaml"}
        _write_set(stage, counts, seed, render, facts)


def _write_set(stage: Path, counts: dict[str, int], seed: int, render: Render, facts: dict) -> None:
    """`counts` frames for each split. A frame depends only on the seed and its number."""
    splits = [split for split, count in counts.items() for _ in range(count)]

    def write(number: int) -> None:
        pictures, labels = render(np.random.default_rng([seed, number]))
        contents = {name: encode(pixels, Path(name).suffix) for name, pixels in pictures.items()}
        for name, content in (contents | {"labels/{}.txt": format_labels(labels).encode()}).items():
            path = stage / name.format(f"{splits[number]}/{number:06d}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    for _ in progress(ordered_map(write, range(len(splits))), "Rendering", len(splits)):
        pass
    description = {**{split: f"images/{split}" for split in counts}, **facts, "synthetic": True}
    (stage / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
