"""Commands that run a model. On a bundle they need no torch."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dmcep.cli.options import (
    BackendName,
    Data,
    InstrumentFile,
    Json,
    Model,
    Split,
    Threads,
    result_file,
)
from dmcep.cli.output import print_table, save_json

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline

Confidence = Annotated[float | None, Option(help="One threshold, in place of each class's own.")]
Variant = Annotated[str | None, Option(help="Which of the bundle's TensorRT graphs to run.")]


def detect(
    model: Model,
    images: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    depth: Annotated[
        Path | None, Option(help="The depth file or folder. [default: depth/ beside images/]")
    ] = None,
    json: Json = None,
    draw: Annotated[Path | None, Option(help="Write pictures of the boxes to this folder.")] = None,
    backend: BackendName = None,
    threads: Threads = None,
    confidence: Confidence = None,
    instrument: InstrumentFile = None,
    sensor: Annotated[
        Path | None,
        Option(help="A YAML file, such as data.yaml, that states what the sensor's values mean."),
    ] = None,
    variant: Variant = None,
) -> None:
    """Detect in files or folders."""
    from dmcep.core.files import check_replaceable, staged_folder
    from dmcep.data.description import stated_sensor
    from dmcep.vision.spec import Sensor
    from dmcep.workflows import detection
    from dmcep.workflows.detector import Detector

    if draw:
        check_replaceable(draw)
    samples = detection.find_samples(images, depth)
    stated = stated_sensor(sensor) if sensor else None
    many = len(samples) > 1
    detector = Detector(
        model, backend, threads, confidence, instrument=instrument, throughput=many, variant=variant
    )
    print(f"Backend: {detector.backend.label}")
    read, results = detection.settle_sensor(detector, samples, stated), []
    for found, sample in zip(detection.detect_files(detector, samples, read), samples, strict=True):
        results.append(found)
        counts = Counter(detector.names[kind] for kind in found.classes)
        listed = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
        print(f"{sample.image}: {listed}{' (and there may be more)' * found.capped}")
    if draw:
        bits = (detector.spec.sensor or Sensor()).image_bits
        with staged_folder(draw) as folder:
            detection.write_pictures(folder, samples, results, detector.names, bits)
    frames = [
        detection.to_json(*pair, detector.names) for pair in zip(samples, results, strict=True)
    ]
    save_json(json, {**_backend_facts(detector), "frames": frames})


def eval(
    model: Model,
    data: Data,
    split: Split = "val",
    json: Json = None,
    html: Annotated[
        Path | None, result_file(".html", "Write a page of the mistakes to this file.")
    ] = None,
    backend: BackendName = None,
    threads: Threads = None,
    confidence: Confidence = None,
    variant: Variant = None,
) -> None:
    """Measure precision, recall, F1 and COCO mAP, overall and by class."""
    from dmcep.api import evaluate
    from dmcep.core.files import write_atomic
    from dmcep.data.dataset import open_dataset
    from dmcep.eval.mistakes_page import mistakes_html
    from dmcep.reports.tables import evaluation_table
    from dmcep.workflows.detector import Detector

    dataset = open_dataset(data)
    detector = Detector(model, backend, threads, confidence, throughput=True, variant=variant)
    evaluation = evaluate(detector, dataset, split)
    figures = evaluation.to_json() | {"crowd_regions": evaluation.crowd_regions}
    frames = f"{figures['images']} {'synthetic ' * dataset.synthetic}{split} frames"
    print_table(table := evaluation_table(figures, f"{frames}, on {detector.backend.label}"))
    if evaluation.crowd_regions:
        print(f"Crowd regions (`iscrowd`) set aside, as COCO does: {evaluation.crowd_regions}")
    facts = {**_backend_facts(detector), "split": split, "synthetic": dataset.synthetic}
    save_json(json, figures | facts)
    if html:
        page = mistakes_html(evaluation, dataset, split, detector.spec, table)
        write_atomic(html, page.encode(errors="backslashreplace"))
        print(f"Mistakes: {html}")


def _backend_facts(detector: "Pipeline") -> dict[str, str | None]:
    return {"backend": detector.backend.name, "variant": detector.backend.variant}
