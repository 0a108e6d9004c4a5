"""Makes a bundle of someone else's ONNX detector."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from dmcep.core.config import parse, read_yaml
from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, sha256
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.data.survey import depth_spec, surveyed
from dmcep.eval.evaluate import Evaluation
from dmcep.export.exported import ExportedModel
from dmcep.export.graphs import lower
from dmcep.export.writer import selftest_frames, write_bundle
from dmcep.importing.graph import prepare_graph, read_graph, refuse
from dmcep.importing.original import tidied_around
from dmcep.importing.preprocessing_check import check_preprocessing
from dmcep.importing.probing import choose_layout, run_graph
from dmcep.importing.spec import ImportSpec, ultralytics_spec
from dmcep.importing.wrapping import wrapped
from dmcep.model.counting import gflops
from dmcep.vision.spec import TARGETS, DepthSpec


@dataclass(frozen=True)
class Imported:
    evaluation: Evaluation | None = None
    warnings: list[str] = field(default_factory=list)
    """Signs that the preprocessing is described wrongly."""


def import_detector(
    path: Path, out: Path, spec_file: Path | None, dataset: Dataset | None
) -> Imported:
    """With `dataset`, thresholds are chosen and accuracy is measured on its `val`."""
    check_replaceable(out)
    if path.resolve().is_relative_to(out.resolve()):
        raise DmcepError(f"{path} would be replaced by the result. Choose another --out.")
    graph = read_graph(path)
    metadata = {each.key: each.value for each in graph.metadata_props}
    known = ultralytics_spec(metadata, path)
    if not spec_file and not known:
        refuse(
            graph,
            path,
            "It is no Ultralytics export, so describe its preprocessing, boxes and class names "
            "with --spec FILE. export/import-example.yaml shows how.",
        )
    stated = read_yaml(spec_file) if spec_file else {}
    described = partial(parse, ImportSpec, stated, spec_file or path)
    spec = described(known)
    imported = prepare_graph(graph, spec, path)
    provenance = {"checkpoint": sha256(graph.SerializeToString())}
    depth, sensor = None, None
    if spec.depth:
        depth = DepthSpec("float" if spec.depth.files == "floats" else "uint16", 1.0)
    if dataset:
        dataset = dataset.for_classes(spec.names)
        provenance["data"] = dataset.fingerprint("val")
        sensor = dataset.sensor
        depth = depth and depth_spec(surveyed(dataset.samples("val")), (64, 64), sensor)
    probe = wrapped(imported, spec, None, depth, sensor)
    val = FrameSet(dataset, "val", probe.spec.input) if dataset else None
    frames = selftest_frames(probe.spec.input, val)
    try:
        outputs = run_graph(imported, probe, frames)
        layout, spec = choose_layout(imported, outputs, metadata, known, described)
    except ValueError as error:
        refuse(graph, path, str(error))
    wrap = partial(wrapped, imported, layout=layout, depth_files=depth, sensor=sensor)
    model = wrap(spec)
    model = replace(model, graph=tidied_around(model.graph, graph))
    if model.spec.input != probe.spec.input:
        val = FrameSet(dataset, "val", model.spec.input) if dataset else None
        frames = selftest_frames(model.spec.input, val)
    exports = [
        ExportedModel(lower(model.graph, x, "fp32", None), model.spec, frames, val) for x in TARGETS
    ]
    write_bundle(out, exports, gflops(model), provenance, measure="all" if val else "none")
    if not dataset:
        return Imported()
    evaluation = exports[0].validation
    return Imported(evaluation, check_preprocessing(wrap, spec, dataset, evaluation.overall.map50))
