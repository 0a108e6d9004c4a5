"""Writes rendered frames as a data set."""

from pathlib import Path

import numpy as np
import yaml

from dmcep.core.files import staged_folder
from dmcep.core.images import encode
from dmcep.core.parallel import ordered_map
from dmcep.core.progress import progress
from dmcep.data.labels import format_labels
from dmcep.data.synth import track


def split_counts(count: int) -> dict[str, int]:
    """The paper's 8:1:1."""
    held_out = max(round(count / 10), 1)
    return {"train": count - 2 * held_out, "val": held_out, "test": held_out}


def write_track_set(out: Path, counts: dict[str, int], seed: int, size: int) -> None:
    """Render `counts` frames per split. A frame depends only on the seed, size and its number."""
    splits = [split for split, count in counts.items() for _ in range(count)]
    with staged_folder(out) as stage:

        def write(number: int) -> None:
            gray, depth, labels = track.render(size, np.random.default_rng([seed, number]))
            for folder, suffix, content in (
                ("images", ".jpg", encode(gray, ".jpg")),
                ("depth", ".png", encode(depth, ".png")),
                ("labels", ".txt", format_labels(labels).encode()),
            ):
                path = stage / folder / splits[number] / f"{number:06d}{suffix}"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

        for _ in progress(ordered_map(write, range(len(splits))), "Rendering", len(splits)):
            pass
        description = {
            **{split: f"images/{split}" for split in counts},
            "names": list(track.NAMES),
            "synthetic": True,
        }
        (stage / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False))
