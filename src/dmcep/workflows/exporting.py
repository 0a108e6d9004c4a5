"""One bundle from a checkpoint, with no search."""

from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, sha256
from dmcep.data.dataset import Dataset
from dmcep.data.frames import FrameSet, balanced_frames
from dmcep.export.calibration import CALIBRATION_FRAMES, calibrate
from dmcep.export.exported import ExportedModel
from dmcep.export.graphs import variants
from dmcep.export.trace import trace
from dmcep.export.writer import selftest_frames, write_bundle
from dmcep.model.checkpoint import load_checkpoint
from dmcep.model.counting import gflops
from dmcep.vision.spec import TARGETS, Precision


def export_bundle(
    checkpoint: Path,
    out: Path,
    precision: Precision | None,
    dataset: Dataset | None,
    batch: int = 1,
) -> None:
    """With `dataset`, thresholds are chosen and accuracy is measured on its `val`.

    By default a target gets INT8 if the checkpoint holds a calibration for it, and otherwise float.
    """
    check_replaceable(out)
    model = load_checkpoint(checkpoint)
    spec, val = model.spec, None
    provenance = {"checkpoint": sha256(checkpoint.read_bytes())}
    if dataset:
        dataset = dataset.for_classes(spec.names)
        val = FrameSet(dataset, "val", spec.input)
        provenance["data"] = dataset.fingerprint("train", "val")
    missing = [target for target in TARGETS if precision == "int8" and target not in model.int8]
    if missing and dataset is None:
        raise DmcepError(
            f"{checkpoint} holds no INT8 calibration for {' or '.join(missing)}. Add --data with "
            "track frames."
        )
    single = trace(model)
    if missing and dataset:
        frames = balanced_frames(dataset, "train", spec.input, CALIBRATION_FRAMES)
        model.int8 |= dict.fromkeys(missing, calibrate(single, frames))
    traced = {"cpu": single, "tensorrt": single if batch == 1 else trace(model, batch)}
    selftest = selftest_frames(spec.input, val)
    exports = []
    for target in TARGETS:
        ranges = model.int8.get(target)
        chosen = precision or ("int8" if ranges else "fp16" if model.int8 else "fp32")
        graphs = variants(traced[target], target, chosen, ranges)
        exports += [ExportedModel(graph, spec, selftest, val) for graph in graphs]
    write_bundle(out, exports, gflops(model), provenance, measure="all" if val else "none")
