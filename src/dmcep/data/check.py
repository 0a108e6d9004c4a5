"""Reads every file of a data set, and reports what it holds and all that is wrong with it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.log import progress
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import Dataset
from dmcep.data.duplicates import duplicates, thumbnail
from dmcep.data.forecast import RunForecast, decoded_pair
from dmcep.data.partners import image_folders, orphans, passed_over, unread_type
from dmcep.data.sample import Sample
from dmcep.data.survey import usual_depth
from dmcep.tasks.track.health import LEARNED_CAUSES
from dmcep.vision.depth import DepthFigures, check_figures, depth_figures


@dataclass
class SplitReport:
    images: int = 0
    paired: int = 0
    """Images with a depth file."""
    objects: dict[str, int] = field(default_factory=dict)
    depth_range: tuple[float, float] | None = None
    """The least and the greatest valid reading, in the files' unit."""
    hole_share: float = 0.0
    crowd_regions: int = 0
    """COCO's `iscrowd` boxes, which are set aside."""
    passed_over: int = 0
    """Pictures of a type that is not read."""
    unusual: dict[str, list[str]] = field(default_factory=dict)
    """By cause, the images so unlike `val` that `run` would not judge them."""
    problems: list[str] = field(default_factory=list)


@dataclass
class _Finding:
    sample: Sample
    classes: list[int] = field(default_factory=list)
    crowd_regions: int = 0
    thumbnail: np.ndarray | None = None
    kind: str | None = None
    figures: DepthFigures | None = None
    extremes: tuple[float, ...] = ()
    hole_share: float = 0.0
    unusual: str | None = None
    problems: list[str] = field(default_factory=list)


def check_dataset(dataset: Dataset) -> dict[str, SplitReport]:
    reports, findings, forecast = {}, {}, RunForecast(dataset)
    for split in dict.fromkeys(("train", "val", *dataset.splits)):
        try:
            samples = dataset.samples(split)
        except DmcepError as error:
            reports[split] = SplitReport(problems=[str(error)])
            continue
        examined = ordered_map(lambda sample: _examine(dataset, sample, forecast), samples)
        findings[split] = list(progress(examined, f"Checking {split}", len(samples)))
        reports[split] = SplitReport(len(samples), sum(x.depth is not None for x in samples))
    everything = [found for split in findings.values() for found in split]
    _compare_units(everything, dataset.has_depth and bool(dataset.sensor.depth_signed))
    seen = [(k, x) for k, own in findings.items() for x in own if x.thumbnail is not None]
    for index, problem in duplicates([(k, x.sample.image, x.thumbnail) for k, x in seen]):
        seen[index][1].problems.append(problem)
    listed: set[Path] = set()
    for split, own in findings.items():
        _add_findings(reports[split], own, dataset.names)
        folders = sorted({found.sample.image.parent for found in own} - listed)
        listed.update(folders)
        searched = (x for place in dataset.folders.get(split, []) for x in image_folders(place))
        others = sorted({path for folder in searched for path in passed_over(folder)})
        reports[split].passed_over = len(others)
        reports[split].problems += map(unread_type, others)
        reports[split].problems += [
            f"{path} has no image of the same stem. Add the image, or remove this file."
            for folder in folders
            for path in orphans(folder)
        ]
    return reports


def _add_findings(report: SplitReport, findings: list[_Finding], names: tuple[str, ...]) -> None:
    counts = Counter(kind for found in findings for kind in found.classes)
    extremes = [value for found in findings for value in found.extremes]
    report.objects = {name: counts[index] for index, name in enumerate(names)}
    report.depth_range = (min(extremes), max(extremes)) if extremes else None
    report.hole_share = sum(found.hole_share for found in findings) / max(report.paired, 1)
    for found in findings:
        report.crowd_regions += found.crowd_regions
        report.problems += found.problems
        if found.unusual:
            report.unusual.setdefault(found.unusual, []).append(str(found.sample.image))


def _examine(dataset: Dataset, sample: Sample, forecast: RunForecast) -> _Finding:
    found = _Finding(sample)
    try:
        labels = dataset.labels(sample)
        found.classes = labels.classes.tolist()
        found.crowd_regions = len(labels.crowd.classes) if labels.crowd else 0
    except DmcepError as error:
        found.problems.append(str(error))
    try:
        image, depth, found.kind = decoded_pair(dataset, sample)
        with sample.naming_files():
            found.thumbnail = thumbnail(dataset.task.only(sample.rail).fit(image, None).image)
    except DmcepError as error:
        found.problems.append(str(error))
        return found
    if depth is not None:
        valid = depth[np.isfinite(depth) & (depth != 0)]
        found.figures, found.hole_share = depth_figures(depth), 1 - valid.size / depth.size
        if not valid.size:
            found.problems.append(
                f"{sample.depth} is all holes. Export it again, or remove the pair."
            )
            return found
        found.extremes = round(float(valid.min()), 12), round(float(valid.max()), 12)
    if (fault := forecast.fault(image, depth)) in LEARNED_CAUSES:
        found.unusual = fault
    elif fault:
        files = " with ".join(map(str, dict.fromkeys(filter(None, (sample.image, sample.depth)))))
        found.problems.append(
            f"{files}: {fault}, so `dmcep run` would not judge this frame. Export it again, or "
            "remove it."
        )
    return found


def _compare_units(findings: list[_Finding], signed: bool) -> None:
    with_depth = [found for found in findings if found.kind]
    usual = None if signed else usual_depth([x.figures for x in with_depth if x.figures])
    for found in with_depth:
        try:
            with found.sample.naming_files():
                if usual and found.figures:
                    check_figures(found.figures, usual)
        except DmcepError as error:
            found.problems.append(str(error))
        if not usual and found.kind != with_depth[0].kind:
            found.problems.append(
                f"{found.sample.depth} holds {found.kind} values, and the files before it "
                f"{with_depth[0].kind}. Export all depth in one type and unit."
            )
