"""The graphs here are built on the spot: a trained network in a stranger's wrapping, and a toy."""

import json
import warnings

import cv2
import numpy as np
import onnx
import pytest
import torch
import yaml
from torch import nn

from dmcep import Detector
from dmcep.data.dataset import open_dataset
from dmcep.data.synth.line import write_line
from dmcep.export.layers import LayerGraph
from dmcep.model.head import cell_grid, decode_boxes
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import cpu_backends
from dmcep.train.teacher import taught_samples
from dmcep.vision.boxes import pairwise_iou
from dmcep.workflows.importing import import_detector

HEIGHT, WIDTH = 320, 384


class Stranger(nn.Module):
    """Takes depth in metres first and gray from -1 to 1, and gives fractions and logits."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, metres, gray):
        relief = metres * (20000 / self.network.spec.input.depth.range)
        planes = torch.cat([relief, (metres > -1).float()], 1) * (metres > -1)
        sides, logits = self.network((gray + 1) * 127.5, planes)
        corners = decode_boxes(sides, cell_grid(HEIGHT, WIDTH)) / torch.tensor([WIDTH, HEIGHT] * 2)
        return logits, torch.cat([corners[..., :2], corners[..., 2:] - corners[..., :2]], -1)

    def inputs(self, image, depth):
        gray = cv2.resize(image, (320, 320), interpolation=cv2.INTER_AREA)
        depth = cv2.resize(depth, (320, 320), interpolation=cv2.INTER_NEAREST)
        metres = np.where(depth > 0, (depth - np.median(depth[depth > 0])) / 20000, -2)
        gray = np.pad(gray, ((0, 0), (32, 32)), constant_values=90) / 127.5 - 1
        return [
            torch.tensor(x).float()[None, None] for x in (np.pad(metres, ((0, 0), (32, 32))), gray)
        ]


class Toy(nn.Module):
    """Like the common YOLO exports: a split, an attention, and a convolution that decodes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.entry = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 16, 1)
        self.inner, self.location = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(16, 16 + 2, 1)
        self.expect = nn.Conv2d(4, 1, 1, bias=False)
        self.expect.weight.data = torch.arange(4.0).view(1, 4, 1, 1)
        self.location.weight.data *= 40

    def forward(self, image):
        kept, x = nn.functional.silu(self.entry(nn.functional.silu(self.stem(image)))).chunk(2, 1)
        flat = x.flatten(2)
        x = x + ((flat @ flat.transpose(1, 2) / 96).softmax(-1) @ flat).view(x.shape)
        sides, logits = (
            self.location(torch.cat([kept, x + nn.functional.silu(self.inner(x))], 1))
            .flatten(2)
            .split([16, 2], 1)
        )
        reach = self.expect(sides.view(1, 4, 4, -1).transpose(1, 2).softmax(1)).view(1, 4, -1) * 8
        middle = cell_grid(64, 96)[:96, :2].T + (reach[:, 2:] - reach[:, :2]) / 2
        return torch.cat([middle, reach[:, 2:] + reach[:, :2] + 4, logits.sigmoid()], 1)


def exported(module, inputs, path, metadata=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), tuple(inputs), path, dynamo=False, opset_version=13, **options
        )
    onnx.helper.set_model_props(model := onnx.load(path), metadata or {})
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def stranger(thin, dataset, tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("stranger"), Stranger(thin)
    inputs = module.inputs(*dataset.samples("val")[0].read(with_depth=True))
    spec = {
        "names": list(dataset.names),
        "resize": "letterbox",
        "interpolation": "area",
        "pad": 90,
        "boxes": "xywh",
        "box_unit": "fractions",
        "scores": "logits",
        "image": {"input": "g", "scale": "1/255", "mean": [0.5], "std": [0.5]},
        "depth": {"input": "d", "normalise": "median", "scale": "1/20000", "hole": -2},
    }
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec))
    return module, exported(module, inputs, folder / "x.onnx", input_names=["d", "g"]), spec


@pytest.fixture(scope="module")
def imported(stranger, dataset):
    path = stranger[1]
    result = import_detector(path, path.parent / "bundle", path.parent / "spec.yaml", dataset)
    assert (result.evaluation.overall.map50 > 0.7, result.warnings) == (True, [])
    return path.parent / "bundle"


@pytest.fixture
def toy(tmp_path):
    metadata = {
        "author": "Ultralytics",
        "task": "detect",
        "imgsz": "[64, 96]",
        "names": "{0: 'a', 1: 'b'}",
    }
    return exported(Toy(), [torch.zeros(1, 3, 64, 96)], tmp_path / "toy.onnx", metadata)


@pytest.mark.parametrize("backend", [*cpu_backends(), "tensorrt-simulated"])
def test_the_bundle_gives_the_boxes_of_the_detectors_own_code(imported, stranger, dataset, backend):
    detector = Detector(imported, backend, confidence=0.3)
    for sample in dataset.samples("test")[:3]:
        found = detector(*(pair := sample.read(with_depth=True)))
        with torch.no_grad():
            logits, boxes = (each[0] for each in stranger[0](*stranger[0].inputs(*pair)))
        cells = logits.sigmoid()[:, found.classes].sub(torch.tensor(found.scores)).abs().argmin(0)
        corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)[cells].numpy()
        corners = ((corners * ([WIDTH, HEIGHT] * 2) - [32, 0, 32, 0]) * 400 / 320).clip(0, 400)
        assert found.scores[0] == pytest.approx(logits.sigmoid().max().item(), abs=1e-4)
        np.testing.assert_allclose(found.boxes, corners, atol=0.05)


def test_a_wrong_description_is_pointed_out_with_its_remedy(cli, stranger, data_copy, tmp_path):
    _, path, spec = stranger
    for label in sorted(data_copy.glob("labels/val/*"))[6:]:
        label.unlink()
    (wrong := tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec | {"boxes": "cxcywh"}))
    status, printed, _ = cli(
        "import", path, "--out", tmp_path / "b", "--spec", wrong, "--data", data_copy
    )
    assert (status, "described wrongly.\nWith `boxes: xywh`" in printed) == (0, True)


def test_it_compresses_gates_and_runs(cli, imported, small_dataset, tmp_path):
    (recipe := tmp_path / "r.yaml").write_text("{calibration_frames: 16, degraded_frames: 1}")
    data, out = ("--data", small_dataset.source), tmp_path / "out"
    # For TensorRT speed is estimated, so no clock decides whether INT8 is kept.
    options = "--recipe", recipe, "--max-drop", 8, "--minutes", 0, "--target", "tensorrt"
    assert cli("compress", imported, *data, "--out", out, *options)[0] == 0
    ladder = json.loads((out / "ladder.json").read_bytes())
    assert [(x["step"], x["kept"]) for x in ladder["steps"]] == [("fold", True), ("int8", True)]
    assert Bundle(out / "bundle").manifest.graphs["tensorrt"].precision == "int8"
    assert (
        "was not written by `dmcep import`"
        in cli("compress", out / "bundle", *data, "--out", tmp_path / "x")[2]
    )

    gate = "gate", out / "bundle", *data, "--baseline", tmp_path / "baseline.json", "--no-speed"
    assert [cli(*gate, "--update")[0], cli(*gate)[0]] == [0, 0]
    write_line(line := tmp_path / "line", 4, seed=3, size=400)
    cli(
        "run",
        out / "bundle",
        "--source",
        line,
        "--out",
        tmp_path / "run",
        "--config",
        line / "run.yaml",
    )
    cli("report", tmp_path / "run", "--json", tmp_path / "run.json")
    run = json.loads((tmp_path / "run.json").read_bytes())
    assert (run["frames"]["inspected"], run["sound"]["fastener"] >= 6) == (4, True)


def test_it_is_benchmarked_beside_a_model_of_another_input_size(
    cli, imported, lean_bundle, dataset, tmp_path
):
    options = "--split", "test", "--seconds", 0.01, "--batch", 1, "--json", tmp_path / "b.json"
    assert cli("bench", lean_bundle, imported, "--data", dataset.source, *options)[0] == 0
    against = json.loads((tmp_path / "b.json").read_bytes())["models"][1]["against_first"]
    assert against["confident_lost"] < against["confident"] / 3


def test_an_ultralytics_export_needs_no_spec(cli, toy, tmp_path):
    assert cli("import", toy, "--out", tmp_path / "bundle")[0] == 0
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 12, 3), np.uint8), (192, 96))
    found = Detector(tmp_path / "bundle", confidence=0.01)(image)
    boxed = np.pad(cv2.resize(image, (96, 48)), ((8, 8), (0, 0), (0, 0)), constant_values=114)
    rows = (
        Toy()(torch.tensor(boxed[..., ::-1] / 255).float().permute(2, 0, 1)[None])[0]
        .T.detach()
        .numpy()
    )
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    corners = ((corners - [0, 8, 0, 8]) * 2).clip(0, [192, 96, 192, 96])
    cells = np.abs(rows[:, 4:].max(1)[:, None] - found.scores).argmin(0)
    shown = (found.boxes[:, 3] - found.boxes[:, 1] > 16) & (np.abs(found.scores - 0.5) < 0.49)
    assert shown.sum() > 5
    np.testing.assert_allclose(found.boxes[shown], corners[cells][shown], atol=0.01)
    np.testing.assert_array_equal(found.classes[shown], rows[cells, 4:].argmax(1)[shown])


def test_int8_leaves_a_decoding_convolution_in_float(toy, tmp_path):
    from dmcep.export.calibration import calibrate
    from dmcep.export.graphs import lower
    from dmcep.runtime.loading import graph_backend
    from dmcep.vision.preprocess import to_feed

    import_detector(toy, tmp_path / "bundle", None, None)
    bundle = Bundle(tmp_path / "bundle")
    graph, frames = onnx.load_from_string(bundle.graph("cpu")), bundle.selftest_frames()
    view, ranges = LayerGraph(graph), calibrate(graph, frames)
    assert [name.split(".")[2] for name in view.layers] == [
        "stem_Conv",
        "entry_Conv",
        "inner_Conv",
        "location_Conv",
    ]
    wanted = graph_backend(bundle.graph("cpu"), "onnxruntime")(to_feed(frames[:1]))[1]
    for target, backends in ("cpu", cpu_backends()), ("tensorrt", ["tensorrt-simulated"]):
        content = lower(graph, target, "int8", ranges).content
        kinds = [node.op_type for node in onnx.load_from_string(content).graph.node]
        decoding = kinds[len(kinds) - kinds[::-1].index("Softmax") :]
        assert ("QuantizeLinear" in kinds, "Conv" in decoding, "QuantizeLinear" in decoding) == (
            True,
            True,
            False,
        )
        for name in backends:
            scores = graph_backend(content, name)(to_feed(frames[:1]))[1]
            np.testing.assert_allclose(scores.max(2), wanted.max(2), atol=0.06)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Sequential(nn.Conv2d(3, 10, 64), nn.Flatten()), r"out [1, 10]. With 2 names"),
        (nn.Conv2d(3, 6, 8, 8), r"out [1, 6, 8, 8]. With 2 names"),
        (nn.Sequential(nn.Conv2d(3, 6, 8, 8), nn.Flatten(2)), "state `scores: logits`"),
    ],
)
def test_anything_else_is_refused_with_its_shapes(cli, tmp_path, module, message):
    path = exported(
        module,
        [torch.zeros(1, 3, 64, 64)],
        tmp_path / "x.onnx",
        input_names=["in"],
        output_names=["out"],
    )
    status, _, error = cli("import", path, "--out", tmp_path / "b")
    assert (status, "the inputs in [1, 3, 64, 64]" in error, "--spec" in error) == (2, True, True)
    (spec := tmp_path / "s.yaml").write_text(
        "{names: [a, b], resize: stretch, boxes: xyxy, image: {scale: 1, order: bgr}}"
    )
    status, _, error = cli("import", path, "--out", tmp_path / "b", "--spec", spec)
    assert (status, message in error, (tmp_path / "b").exists()) == (2, True, False)


def test_weights_outside_the_graphs_folder_are_not_read(cli, toy, tmp_path):
    onnx.save(model := onnx.load(toy), toy, save_as_external_data=True, location="toy.data")
    assert cli("import", toy, "--out", tmp_path / "b")[0] == 0
    for entry in (x for tensor in model.graph.initializer for x in tensor.external_data):
        entry.value = "../toy.data" if entry.key == "location" else entry.value
    (tmp_path / "inner").mkdir()
    (other := tmp_path / "inner/toy.onnx").write_bytes(model.SerializeToString())
    status, _, error = cli("import", other, "--out", tmp_path / "c")
    assert (status, "not a usable ONNX graph" in error) == (2, True)


def test_a_teacher_labels_only_what_has_no_label_file(cli, imported, dataset, data_copy, tmp_path):
    for path in sorted(data_copy.glob("labels/train/*"))[2:]:
        path.unlink()
    with (data_copy / "data.yaml").open("a") as file:
        file.write("unlabelled: images\n")  # It holds the held-out frames too, which must stay out.
    partly = open_dataset(data_copy)
    samples = taught_samples(partly, Detector(imported))
    assert (len(samples), samples[:2]) == (16, partly.samples("train")[:2])
    hits = []
    for taught, known in zip(samples[2:], dataset.samples("train")[2:], strict=True):
        ours, truth = partly.labels(taught), dataset.labels(known)
        hits += [
            *(
                (pairwise_iou(truth.boxes, ours.boxes) > 0.5)
                & (truth.classes[:, None] == ours.classes)
            ).any(1)
        ]
    assert np.mean(hits) > 0.7
    (recipe := tmp_path / "r.yaml").write_text(
        "{model: {width: 0.04}, size: 64, schedule: {batch: 4}}"
    )
    options = "--teacher", imported, "--recipe", recipe, "--epochs", 1
    status, _, error = cli("train", "--data", data_copy, "--out", tmp_path / "run", *options)
    assert (status, "labels 14 of 16 frames" in error) == (0, True)
