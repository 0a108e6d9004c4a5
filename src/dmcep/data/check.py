"""Reads every file of a data set, and reports what it holds and all that is wrong with it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import ordered_map
from dmcep.core.preprocess import depth_kind, prepare
from dmcep.core.progress import progress
from dmcep.core.spec import DepthSpec, InputSpec
from dmcep.data.dataset import Dataset, Sample, partners
from dmcep.data.labels import read_labels


@dataclass
class SplitReport:
    images: int = 0
    paired: int = 0
    """Images with a depth file."""
    objects: dict[str, int] = field(default_factory=dict)
    depth_range: tuple[float, float] | None = None
    """The least and the greatest valid reading, in the files' unit."""
    hole_share: float = 0.0
    problems: list[str] = field(default_factory=list)


@dataclass
class _Finding:
    classes: list[int] = field(default_factory=list)
    kind: str | None = None
    extremes: tuple[float, ...] = ()
    hole_share: float = 0.0
    problems: list[str] = field(default_factory=list)


def check_dataset(dataset: Dataset) -> dict[str, SplitReport]:
    kinds: list[str] = []
    splits = dict.fromkeys(("train", "val", *dataset.folders))
    return {split: _check_split(dataset, split, kinds) for split in splits}


def _check_split(dataset: Dataset, split: str, kinds: list[str]) -> SplitReport:
    try:
        samples = dataset.samples(split)
    except DmcepError as error:
        return SplitReport(problems=[str(error)])
    report = SplitReport(len(samples), sum(sample.depth is not None for sample in samples))
    counts: Counter[int] = Counter()
    with_depth, class_count = dataset.has_depth, len(dataset.names)
    findings = ordered_map(lambda sample: _examine(sample, with_depth, class_count), samples)
    for found, sample in zip(
        progress(findings, f"Checking {split}", len(samples)), samples, strict=True
    ):
        counts.update(found.classes)
        report.problems += found.problems
        report.hole_share += found.hole_share / max(report.paired, 1)
        if extremes := (*found.extremes, *(report.depth_range or ())):
            report.depth_range = min(extremes), max(extremes)
        if found.kind and not kinds:
            kinds.append(found.kind)
        if found.kind and found.kind != kinds[0]:
            report.problems.append(
                f"{sample.depth} holds {found.kind} values, and the files before it {kinds[0]}. "
                "Export all depth in one type and unit."
            )
    report.objects = {name: counts[index] for index, name in enumerate(dataset.names)}
    stems = {sample.image.stem for sample in samples} | {"classes"}
    for kind in "depth", "labels":
        report.problems += [
            f"{path} has no image of the same stem. Add the image, or remove this file."
            for stem, path in partners(dataset.folders[split], kind).items()
            if stem not in stems
        ]
    return report


def _examine(sample: Sample, with_depth: bool, class_count: int) -> _Finding:
    found = _Finding()
    try:
        found.classes = read_labels(sample.label, class_count).classes.tolist()
    except DmcepError as error:
        found.problems.append(str(error))
    try:
        with sample.naming_files():
            image, depth = sample.read(with_depth)
            spec = None if depth is None else DepthSpec(depth_kind(depth), 1.0)
            prepare(InputSpec(32, 32, 1, spec), image, depth)
    except DmcepError as error:
        found.problems.append(str(error))
        return found
    if depth is not None and spec is not None:
        valid = depth[np.isfinite(depth) & (depth != 0)]
        found.kind, found.hole_share = spec.kind, 1 - valid.size / depth.size
        if valid.size:
            found.extremes = float(valid.min()), float(valid.max())
        else:
            found.problems.append(
                f"{sample.depth} is all holes. Export it again, or remove the pair."
            )
    return found
