"""Makes a bundle of someone else's ONNX detector."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from dmcep.benchmarks.evaluate import Evaluation
from dmcep.core.config import parse, read_yaml
from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, sha256
from dmcep.core.preprocess import Frame, to_feed
from dmcep.core.spec import TARGETS, DepthSpec
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet
from dmcep.data.survey import depth_spec, surveyed
from dmcep.export.doubts import doubts
from dmcep.export.foreign import read_graph, refuse, understood
from dmcep.export.graphs import lower
from dmcep.export.import_spec import ImportSpec, ultralytics_spec
from dmcep.export.trace import tidied
from dmcep.export.trial import Trial
from dmcep.export.wrapping import wrapped
from dmcep.export.writer import selftest_frames, write_bundle
from dmcep.model.bare import BareGraph
from dmcep.model.counting import gflops
from dmcep.runtime.loading import graph_backend


@dataclass(frozen=True)
class Imported:
    spec: ImportSpec
    evaluation: Evaluation | None = None
    doubts: list[str] = field(default_factory=list)
    """Signs that the preprocessing is described wrongly."""


def import_detector(
    path: Path, out: Path, spec_file: Path | None, dataset: Dataset | None
) -> Imported:
    """With `dataset`, thresholds are chosen and accuracy is measured on its `val`."""
    check_replaceable(out)
    if path.resolve().is_relative_to(out.resolve()):
        raise DmcepError(f"{path} would be replaced by the result. Choose another --out.")
    graph = read_graph(path)
    spec = _spec(graph, path, spec_file)
    foreign = understood(graph, spec, path)
    provenance = {"checkpoint": sha256(graph.SerializeToString())}
    depth = None
    if spec.depth:
        depth = DepthSpec("float" if spec.depth.files == "floats" else "uint16", 1.0)
    if dataset:
        dataset = dataset.for_classes(spec.names)
        provenance["data"] = dataset.fingerprint("val")
        depth = depth and depth_spec(surveyed(dataset.samples("val")), (64, 64))
    model = wrapped(foreign, spec, depth)
    model = replace(model, graph=tidied(model.graph))
    val = FrameSet(dataset, "val", model.spec.input) if dataset else None
    selftest = selftest_frames(model.spec.input, val)
    _check_scores(model, selftest[0], path)
    trials = [
        Trial(lower(model.graph, x, "fp32", None), model.spec, selftest, val) for x in TARGETS
    ]
    write_bundle(out, trials, gflops(model), provenance, measure="all" if val else "none")
    if not dataset:
        return Imported(spec)
    evaluation = trials[0].validation
    return Imported(
        spec, evaluation, doubts(foreign, spec, depth, dataset, evaluation.overall.map50)
    )


def _spec(graph: onnx.ModelProto, path: Path, spec_file: Path | None) -> ImportSpec:
    known = ultralytics_spec({each.key: each.value for each in graph.metadata_props}, path)
    if spec_file:
        return parse(ImportSpec, read_yaml(spec_file), spec_file, known)
    if known is None:
        refuse(
            graph,
            path,
            "It is no Ultralytics export, so describe its preprocessing, boxes and class names "
            "with --spec FILE. export/import-example.yaml shows how.",
        )
    return known


def _check_scores(model: BareGraph, frame: Frame, path: Path) -> None:
    try:
        scores = graph_backend(model.graph.SerializeToString(), "onnxruntime")(to_feed([frame]))[1]
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise DmcepError(
            f"{path} does not run on ONNX Runtime ({str(error)[:200]}). Export it with standard "
            "operators only."
        ) from error
    if not -1e-3 <= scores.min() <= scores.max() <= 1 + 1e-3:
        raise DmcepError(
            f"{path} gives scores from {scores.min():.3g} to {scores.max():.3g}. If they are "
            "logits, state `scores: logits` in --spec. Otherwise check `names` and the scaling."
        )
