"""One set of planted objects, written out as each family of detectors writes its outputs."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import yaml
from onnx import TensorProto
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

from dmcep import Detector
from dmcep.core.errors import DmcepError
from dmcep.runtime.bundle import Bundle
from dmcep.tasks import task_of
from dmcep.workflows import importing

HEIGHT, WIDTH = 64, 96
SIDES = torch.tensor([WIDTH, HEIGHT] * 2)
GRIDS = [(stride, HEIGHT // stride, WIDTH // stride) for stride in (8, 16, 32)]
CELLS = torch.tensor([(x, y, s) for s, *grid in GRIDS for y, x in np.ndindex(*grid)]).float()
ANCHORS = [[10, 14, 16, 30, 24, 20], [30, 40, 44, 30, 40, 50], [60, 50, 50, 70, 90, 60]]
PLANTED = {14: [12, 4, 28, 20], 110: [30, 30, 54, 50], 122: [60, 2, 94, 34]}
"""By row, one on each level."""
SCORES = [0.9, 0.8, 0.7]
IMAGE = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


@pytest.fixture(autouse=True)
def quick_frames(monkeypatch):
    """Rendering track would take most of the time here."""
    monkeypatch.setattr(
        importing, "selftest_frames", lambda spec, _: [task_of(spec).prepare(IMAGE, None)]
    )


class Planted(nn.Module):
    """Gives `head(corners, scores)`, computed from the picture so that no exporter can fold it."""

    def __init__(self, head, classes, background=1e-3):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.conv = head, nn.Conv2d(3, 1, 32, 32)
        centres = (CELLS[:, :2] + 0.5) * CELLS[:, 2:]
        self.corners = torch.cat([centres - 0.8 * CELLS[:, 2:], centres + 0.8 * CELLS[:, 2:]], 1)
        self.corners += torch.rand(len(CELLS), 4)
        self.scores = torch.rand(len(CELLS), classes) * background
        for (row, box), score, kind in zip(PLANTED.items(), SCORES, kinds(classes), strict=True):
            self.corners[row], self.scores[row, kind] = torch.tensor(box), score

    def forward(self, image):
        one = self.conv(image).mean().abs().add(1).clamp(max=1)
        return self.head(self.corners[None] * one, self.scores[None] * one)


def kinds(classes):
    return [classes - 1, 0, classes // 2]


def centred(corners):
    low, high = corners.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def joined(*parts):
    return torch.cat(parts, -1)


def dense(boxes, scores):
    return joined(centred(boxes), scores)


def objectness(boxes, scores):
    best = scores.amax(-1, keepdim=True).sqrt()
    return centred(boxes), best, scores / best


def best_class(boxes, scores):
    best, kind = scores.max(-1, keepdim=True)
    return boxes, best, kind.float()


def class_rows(boxes, scores):
    return joined(*best_class(boxes, scores))


def ranked(boxes, scores, count=20):
    best, index = scores.flatten(1).topk(count)
    classes = int(scores.shape[2])
    return joined(
        boxes[:, index[0] // classes], best[..., None], (index % classes)[..., None].float()
    )


def yolox(boxes, scores):
    boxes, *scores = objectness(boxes, scores)
    cells = boxes / CELLS[:, 2:]
    return joined(cells[..., :2] - CELLS[:, :2], cells[..., 2:].log(), *scores)


def raw_maps(boxes, scores):
    """YOLOv5's [1, 3, H, W, 5 + C] logits. Level n has its object at anchor n."""
    boxes, sure, scores = objectness(boxes, scores)
    offsets, start, maps = (boxes[..., :2] / CELLS[:, 2:] - CELLS[:, :2] + 0.5) / 2, 0, []
    for level, (_, height, width) in enumerate(GRIDS):
        rows = []
        for number, anchor in enumerate(torch.tensor(ANCHORS[level]).view(3, 2)):
            sides = (boxes[..., 2:] / anchor).sqrt() / 2
            rows.append(joined(offsets, sides, sure * float(number == level), scores))
        values = torch.stack(rows, 1)[:, :, start : (start := start + height * width)]
        maps.append(values.clamp(1e-6, 1 - 1e-6).logit().view(1, 3, height, width, -1))
    return maps


def convolved(maps):
    return [each.permute(0, 1, 4, 2, 3).flatten(1, 2) for each in maps]


def export(path, module, example=None, metadata=None, **options):
    example = torch.zeros(1, 3, HEIGHT, WIDTH) if example is None else example
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), (example,), path, dynamo=False, opset_version=17, **options
        )
    onnx.helper.set_model_props(model := onnx.load(path), metadata or {})
    onnx.save(model, path)
    return path


def describe(path, classes, **stated):
    names = [f"c{number}" for number in range(classes)]
    spec = {"names": names, "resize": "stretch", "boxes": "cxcywh"}
    spec |= {"image": {"scale": 1, "order": "bgr"}} | stated
    path.with_suffix(".yaml").write_text(yaml.safe_dump(spec))
    return path.with_suffix(".yaml")


def detect(path, spec=None, image=IMAGE, dataset=None, confidence=0.25):
    importing.import_detector(path, path.parent / "bundle", spec, dataset)
    return Detector(path.parent / "bundle", "onnxruntime", confidence=confidence)(image)


def assert_planted(found, classes, scale=(1, 1), tolerance=1e-3):
    wanted = np.array(list(PLANTED.values())) * (scale * 2)
    np.testing.assert_allclose(found.boxes, wanted, atol=50 * tolerance)
    np.testing.assert_allclose(found.scores, SCORES, atol=tolerance)
    assert found.classes.tolist() == kinds(classes)


XYXY, V5 = {"boxes": "xyxy"}, {"boxes": "yolov5", "anchors": ANCHORS}
FORMS = {
    "clean": (dense, {}, [1, 2]),
    # With 122 classes the output is square, and with 130 it has more columns than rows.
    "columns first": (lambda *x: dense(*x).transpose(1, 2), {}, [2, 122, 130]),
    "objectness": (lambda *x: joined(*objectness(*x)), {}, [1, 121]),
    "objectness apart": (objectness, {}, [1, 4]),
    "scores before boxes": (lambda b, s: (s.transpose(1, 2), b), XYXY, [1, 4, 122]),
    "scores before fractions": (
        lambda b, s: (s, centred(b) / SIDES),
        {"box_unit": "fractions"},
        [4],
    ),
    "fractions": (lambda b, s: joined(*objectness(b / SIDES, s)), {"box_unit": "fractions"}, [1]),
    "a spare axis": (lambda b, s: (b[:, :, None], s), XYXY, [2]),
    "class rows": (class_rows, XYXY, [1, 2, 3]),
    "class rows, columns first": (lambda *x: class_rows(*x).transpose(1, 2), XYXY, [1, 2]),
    "three outputs": (lambda b, s: best_class(centred(b), s), {}, [1, 2]),
    "integer classes first": (lambda b, s: (s.argmax(-1), b, s.amax(-1)), XYXY, [1, 2, 5]),
    "end to end": (ranked, XYXY, [1, 2, 80]),
    "end to end, no batch": (lambda *x: ranked(*x, count=6)[0], XYXY, [2]),
    "end to end, logits": (lambda b, s: ranked(b, s.logit()), XYXY | {"scores": "logits"}, [2]),
    "decoded and raw": (lambda *x: (*raw_maps(*x), joined(*objectness(*x))), {}, [1, 2]),
    "raw, coarsest first": (lambda *x: raw_maps(*x)[::-1], V5, [1, 7]),
    "raw, with sigmoid": (lambda *x: [m.sigmoid() for m in convolved(raw_maps(*x))], V5, [2]),
    "raw, channels last": (lambda *x: [m.movedim(1, 3) for m in convolved(raw_maps(*x))], V5, [2]),
    "yolox": (yolox, {"boxes": "yolox"}, [1, 3]),
}


@pytest.mark.parametrize(("form", "classes"), [(k, n) for k, v in FORMS.items() for n in v[2]])
def test_every_layout_gives_the_planted_objects(tmp_path, form, classes):
    head, stated, _ = FORMS[form]
    path = export(tmp_path / "x.onnx", Planted(head, classes))
    assert_planted(detect(path, describe(path, classes, **stated)), classes)


@pytest.mark.parametrize("form", ["class rows", "yolox"])
def test_data_changes_no_reading(tmp_path, form, data_copy):
    from dmcep.data.dataset import open_dataset

    for image in sorted(data_copy.glob("images/val/*"))[2:]:
        image.unlink()
    head, stated, _ = FORMS[form]
    dataset = open_dataset(data_copy)
    path = export(tmp_path / "x.onnx", Planted(head, classes := len(dataset.names)))
    spec = describe(path, classes, names=list(dataset.names), **stated)
    assert_planted(detect(path, spec, dataset=dataset), classes)
    assert Bundle(tmp_path / "bundle").manifest.input.sensor == dataset.sensor


@pytest.mark.parametrize("head", [joined, class_rows])
def test_a_last_column_of_zeros_is_told_by_how_it_is_computed(tmp_path, head):
    """Two classes, and the second is found only in brighter pictures than the import sees."""

    class Shy(Planted):
        def forward(self, image):
            second = (image.mean() / 255 - 0.9).relu() * 6
            return self.head(
                self.corners[None], self.scores[None] * (1 - second / 0.6) + second * only
            )

    only, module = torch.zeros(len(CELLS), 2), Shy(head, 2, background=0)
    only[110, 1], module.scores[:, 1] = 1, 0
    path = export(tmp_path / "x.onnx", module)
    found = detect(path, describe(path, 2, **XYXY), np.full_like(IMAGE, 255))
    assert (found.classes.tolist(), found.boxes.tolist()) == ([1], [PLANTED[110]])
    assert found.scores[0] == pytest.approx(0.6, abs=1e-3)


def test_one_class_whose_score_is_always_1_keeps_its_objectness(tmp_path):
    path = export(tmp_path / "x.onnx", Planted(lambda b, s: joined(centred(b), s, s / s), 1))
    assert_planted(detect(path, describe(path, 1)), 1)


def ultralytics(classes, **more):
    names = str({number: f"c{number}" for number in range(classes)})
    return {"author": "Ultralytics", "imgsz": str([HEIGHT, WIDTH]), "names": names} | more


@pytest.mark.parametrize("classes", [1, 2, 3])
@pytest.mark.parametrize(
    ("head", "metadata", "scale"),
    [
        (lambda *x: dense(*x).transpose(1, 2), {"end2end": "False"}, (1, 1)),
        (ranked, {"end2end": "True"}, (1, 1)),
        (lambda b, s: ranked(centred(b) / SIDES, s), {"head": "RTDETRDecoder"}, (1, 0.75)),
        (lambda b, s: joined(centred(b) / SIDES, s)[:, 3:], {}, (1, 0.75)),
    ],
    ids=["dense", "end to end", "RT-DETR", "older RT-DETR"],
)
def test_ultralytics_heads_need_no_spec(tmp_path, head, metadata, scale, classes):
    """The picture is lower than the input: YOLO pads it, and RT-DETR stretches it."""
    shift = torch.tensor([0, 8.0] * 2) * (scale == (1, 1))
    module = Planted(lambda boxes, scores: head(boxes + shift, scores), classes)
    path = export(tmp_path / "x.onnx", module, metadata=ultralytics(classes, **metadata))
    found, wanted = detect(path, image=IMAGE[:48]), np.array(list(PLANTED.values())) * (scale * 2)
    np.testing.assert_allclose(found.boxes, wanted.clip(max=[96, 48] * 2), atol=0.01)
    assert found.classes.tolist() == kinds(classes)


def test_an_end_to_end_head_keeps_objects_that_overlap(tmp_path):
    module = Planted(ranked, 1)
    module.corners[110] = module.corners[14] + 0.5
    assert len(detect(export(tmp_path / "x.onnx", module, metadata=ultralytics(1)))) == 3


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_fp16_is_read_as_fp32(tmp_path, keep_io_types):
    path = export(tmp_path / "x.onnx", Planted(ranked, 2), metadata=ultralytics(2))
    halved = convert_float_to_float16(onnx.load(path), keep_io_types=keep_io_types)
    assert TensorProto.FLOAT16 in {each.data_type for each in halved.graph.initializer}
    onnx.save(halved, path)
    assert_planted(detect(path), 2)
    assert TensorProto.FLOAT16 not in computed_types(tmp_path / "bundle", "cpu")


def computed_types(bundle, target):
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(Bundle(bundle).graph(target)))
    return {each.type.tensor_type.elem_type for each in graph.graph.value_info}


class Bytes(Planted):
    """Takes bytes, channels last. Its first score is a pixel's red, halved as a byte would be."""

    def forward(self, pixels):
        red = (pixels.permute(0, 3, 1, 2).float() / 2).byte()[0, 0, 1, 2].float()
        return dense(self.corners[None], self.scores[None] / 0.9 * red / 128)


def test_no_node_gives_uint8_which_tensorrt_10_refuses(tmp_path):
    example, image = torch.zeros(1, HEIGHT, WIDTH, 3, dtype=torch.uint8), IMAGE.copy()
    path, image[1, 2] = export(tmp_path / "x.onnx", Bytes(None, 2), example), (0, 0, 201)
    found = detect(path, describe(path, 2, image={"scale": 1, "order": "rgb"}), image)
    assert found.scores[0] == pytest.approx(100 / 128, abs=1e-4)
    kinds = computed_types(tmp_path / "bundle", "tensorrt")
    assert (TensorProto.FLOAT in kinds, TensorProto.UINT8 in kinds) == (True, False)
    with pytest.raises(DmcepError, match=r"It takes bytes\. State `image\.scale: 1`"):
        detect(path, describe(path, 2, image={"scale": "1/255", "order": "rgb"}))


def test_arithmetic_on_bytes_is_refused(tmp_path):
    head = lambda boxes, scores: dense((boxes.byte() + boxes.byte()).float(), scores)  # noqa: E731
    path = export(tmp_path / "x.onnx", Planted(head, 2))
    with pytest.raises(DmcepError, match="computes Add in uint8"):
        detect(path, describe(path, 2))


@pytest.mark.parametrize(
    ("head", "stated", "remedy"),
    [
        (lambda b, s: joined(centred(b) / SIDES, s)[:, 3:], {}, "state `box_unit: fractions`"),
        (dense, {"box_unit": "fractions"}, "state `box_unit: pixels`"),
        (yolox, {}, "state `boxes: yolox`"),
        (yolox, {"box_unit": "fractions"}, "state `boxes: yolox`"),
        (
            lambda *x: yolox(*x)[:, 3:] * torch.tensor([8] * 4 + [1] * 4),
            {},
            "Export it with its boxes decoded",
        ),
        (
            lambda b, s: joined(*objectness(b / SIDES, s)),
            {"boxes": "yolox"},
            "`box_unit: fractions`",
        ),
        (dense, {"boxes": "yolox"}, "`boxes` as decoded"),
        (dense, XYXY, "State `boxes: cxcywh`"),
        (class_rows, {}, "State `boxes: xyxy`"),
        (dense, {"scores": "logits"}, "state `scores: probabilities`"),
        (lambda b, s: best_class(b, s.logit()), XYXY, "state `scores: logits`"),
        (class_rows, XYXY | {"names": ["a", "b"]}, "go up to 2, but `names` has only 2"),
        (lambda b, s: best_class(b, s[..., :2]), XYXY | {"names": ["a"]}, "`names` has only 1"),
        (objectness, {"names": ["a"]}, "Check `names`"),
        (lambda b, s: joined(b, s[..., :2], class_rows(b, s)[..., 5:]), XYXY, "a class number"),
        (raw_maps, {}, "`boxes: yolov5` in --spec, and the trained model's `anchors`"),
        (raw_maps, V5 | {"anchors": (np.array(ANCHORS) / 32).tolist()}, "Give them in pixels"),
        (lambda b, s: (dense(b, s), dense(b, s / 2)), {}, "as `outputs` in --spec"),
        (lambda b, s: dense(b, s)[s.amax(-1) > 0.5], {}, "Export it without a threshold"),
    ],
)
def test_what_would_be_misread_is_refused_with_the_remedy(tmp_path, head, stated, remedy):
    path = export(tmp_path / "x.onnx", Planted(head, 3))
    with pytest.raises(DmcepError, match=remedy):
        detect(path, describe(path, 3, **stated))
    assert not (tmp_path / "bundle").exists()


def test_the_spec_chooses_among_outputs(tmp_path):
    module = Planted(lambda b, s: (dense(b, s / 2), dense(b, s)), 3)
    path = export(tmp_path / "x.onnx", module, output_names=["auxiliary", "main"])
    assert_planted(detect(path, describe(path, 3, outputs=["main"])), 3)


@pytest.mark.parametrize("operator", ["NonMaxSuppression", "EfficientNMS_TRT"])
def test_nms_inside_is_refused_with_the_way_to_export(tmp_path, operator):
    path = export(tmp_path / "x.onnx", Planted(joined, 2), metadata=ultralytics(2))
    (model := onnx.load(path)).graph.node[-1].op_type = operator
    onnx.save(model, path)
    with pytest.raises(DmcepError, match="leave out nms=True"):
        detect(path)


@pytest.mark.parametrize(
    "box", [[40, 10, 40, 30], [5, 5, 5, 5], [100, 10, 120, 30], [90, 0, 5, 60]]
)
def test_a_box_with_no_area_passes_the_self_test_and_hides_no_other(tmp_path, box):
    module = Planted(joined, 1)
    module.corners[14] = torch.tensor(box)
    path = export(tmp_path / "x.onnx", module)
    assert detect(path, describe(path, 1, **XYXY)).scores.tolist() == pytest.approx(SCORES)
