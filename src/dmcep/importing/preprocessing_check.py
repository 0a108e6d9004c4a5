"""Whether an imported detector's scores suggest that its preprocessing is described wrongly."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import get_args

from dmcep.core.errors import WrongOutputError
from dmcep.core.log import progress
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import Dataset
from dmcep.eval.bootstrap import compare
from dmcep.eval.evaluate import Evaluation, evaluate
from dmcep.importing.spec import ImageInput, ImportSpec
from dmcep.model.imported import ImportedModel
from dmcep.runtime.loading import graph_backend
from dmcep.runtime.pipeline import Pipeline
from dmcep.vision.spec import Resize

_FRAMES = 32
_CLEAR_GAIN_POINTS = 2
_LOW_MAP50 = 0.3
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def check_preprocessing(
    wrap: Callable[[ImportSpec], ImportedModel], spec: ImportSpec, dataset: Dataset, map50: float
) -> list[str]:
    """Tries the usual mistakes one at a time, on a few `val` frames."""
    labelled = [each for each in dataset.samples("val") if len(dataset.labels(each).classes)]
    samples = labelled[:: max(len(labelled) // _FRAMES, 1)][:_FRAMES]

    def scored(variant: ImportSpec) -> Evaluation:
        model = wrap(variant)
        backend = graph_backend(model.graph.SerializeToString(), "onnxruntime", throughput=True)
        frames = ordered_map(lambda sample: dataset.load(sample, model.spec.input), samples)
        return evaluate(Pipeline(backend, spec.names, model.spec.input), frames)

    stated, others, gains = scored(spec), dict(_variants(spec, wrap(spec).spec.input.channels)), []
    for change, variant in progress(others.items(), "Trying other preprocessing", len(others)):
        try:
            gain = compare(scored(variant), stated).map50_95
        except WrongOutputError:
            continue
        if gain.exceeds(_CLEAR_GAIN_POINTS, among=len(others)):
            gains.append((gain.points, change))
    found = [
        f"With `{change}`, mAP50-95 is {points:.0f} points higher on {len(samples)} val frames."
        for points, change in sorted(gains, reverse=True)[:3]
    ]
    if map50 < _LOW_MAP50:
        found.append(f"mAP50 is only {100 * map50:.0f}. Check `names`, the scaling and the boxes.")
    elif spec.depth and not found:
        blank = replace(spec, depth=replace(spec.depth, scale=0))
        if not compare(stated, scored(blank)).map50_95.exceeds(0):
            found.append("It scores as well with flat depth. Check the scaling under `depth`.")
    return found


def _variants(spec: ImportSpec, channels: int) -> Iterator[tuple[str, ImportSpec]]:
    changes = [("resize", each) for each in get_args(Resize)]
    if spec.boxes in (decoded := ("xyxy", "cxcywh", "xywh")):
        changes += [("boxes", each) for each in decoded]
    for key, value in changes:
        if getattr(spec, key) != value:
            yield f"{key}: {value}", replace(spec, **{key: value})
    for change, image in _image_variants(spec.image, channels):
        if image != spec.image:
            yield f"image: {{{change}}}", replace(spec, image=image)
    if depth := spec.depth:
        for factor in 1e-3, 0.1, 10, 1e3:
            scaled = replace(depth, scale=depth.scale * factor)
            yield f"depth: {{scale: {scaled.scale:g}}}", replace(spec, depth=scaled)
        if depth.normalise != "minmax":
            spread = replace(depth, normalise="minmax", clip=None, scale=1, offset=0)
            yield "depth: {normalise: minmax}", replace(spec, depth=spread)


def _image_variants(image: ImageInput, channels: int) -> Iterator[tuple[str, ImageInput]]:
    plain = replace(image, scale=1 / 255, mean=(0.0,), std=(1.0,))
    yield "scale: 1/255", plain
    yield "scale: 1", replace(plain, scale=1)
    yield "scale: 1/255, mean: [0.5], std: [0.5]", replace(plain, mean=(0.5,), std=(0.5,))
    if channels == 3:
        mean, std = _IMAGENET
        change = f"scale: 1/255, mean: {list(mean)}, std: {list(std)}"
        yield change, replace(plain, mean=mean, std=std)
        yield "order: rgb", replace(image, order="rgb")
        yield "order: bgr", replace(image, order="bgr")
