"""Writes a two-stream data set as colour pictures, for detectors that take only those.

    python benchmarks/stacked_streams.py DATA --out DIR

Red is the gray image, green the second stream, and blue their difference.
"""

from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
import yaml

from dmcep.core.files import staged_folder
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import open_dataset
from dmcep.data.labels import format_labels

_SURVEYED_FRAMES = 16


def main(data: Path, out: Annotated[Path, typer.Option()]) -> None:
    dataset = open_dataset(data)
    depths = [each.read(True)[1] for each in dataset.samples("train")[:_SURVEYED_FRAMES]]
    low, high = np.percentile(np.concatenate([each[each > 0] for each in depths]), (0.5, 99.5))
    with staged_folder(out) as stage:

        def write(job):
            split, sample = job
            gray, depth = sample.read(with_depth=True)
            gray = gray if gray.ndim == 2 else gray[..., 0]
            second = ((depth - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
            picture = cv2.merge([cv2.absdiff(gray, second), second, gray])
            cv2.imwrite(stage / "images" / split / f"{sample.image.stem}.png", picture)
            labels = format_labels(dataset.labels(sample))
            (stage / "labels" / split / f"{sample.image.stem}.txt").write_text(labels)

        for split in dataset.splits:
            for kind in "images", "labels":
                (stage / kind / split).mkdir(parents=True)
            list(ordered_map(write, [(split, each) for each in dataset.samples(split)]))
        splits = {split: f"images/{split}" for split in dataset.splits}
        description = {**splits, "names": list(dataset.names)}
        (stage / "data.yaml").write_text(yaml.safe_dump(description, sort_keys=False))


if __name__ == "__main__":
    typer.run(main)
