"""What `dmcep check` prints."""

from collections.abc import Iterator, Mapping

from dmcep.core.table import Table
from dmcep.data.check import SplitReport
from dmcep.data.dataset import Dataset


def check_table(dataset: Dataset, reports: Mapping[str, SplitReport]) -> Table:
    splits = reports.values()
    rows = [("images", *(str(each.images) for each in splits))]
    if any(each.passed_over for each in splits):
        rows += [("passed over", *(str(each.passed_over) for each in splits))]
    rows += [("with depth", *(str(each.paired) for each in splits))]
    if dataset.has_depth:
        spans = ("{:g} to {:g}".format(*x.depth_range) if x.depth_range else "-" for x in splits)
        rows += [("depth range", *spans), ("holes", *(f"{x.hole_share:.1%}" for x in splits))]
    rows += [(name, *(str(x.objects.get(name, 0)) for x in splits)) for name in dataset.names]
    return Table(str(dataset.source), ("", *reports), rows)


def check_notes(dataset: Dataset, reports: Mapping[str, SplitReport]) -> Iterator[str]:
    """What is no problem, but should be known."""
    sensor = dataset.sensor
    keys = [f"image_bits: {sensor.image_bits}"] if sensor.image_bits else []
    if sensor.depth_holes is not None:
        keys += [f"depth_holes: [{', '.join(f'{x:.10g}' for x in sensor.depth_holes)}]"]
        keys += [f"depth_signed: {str(bool(sensor.depth_signed)).lower()}"]
    if keys:
        yield f"The sensor, as data.yaml would state it: {', '.join(keys)}"
    if count := sum(report.crowd_regions for report in reports.values()):
        yield f"Crowd regions (`iscrowd`) set aside, as COCO does: {count}"
    for split, report in reports.items():
        for cause, images in report.unusual.items():
            yield (
                f"`dmcep run` would not judge {len(images)} of {split}, such as {images[0]}: "
                f"compared with val, {cause}."
            )
