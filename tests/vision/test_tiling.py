"""Tiling, with a stand-in network that boxes every bright patch."""

import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.data.survey import survey
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.pipeline import Pipeline
from dmcep.vision.boxes import Labels, pairwise_iou
from dmcep.vision.detections import Detections
from dmcep.vision.spec import DepthSpec, InputSpec, PreprocessingConfig
from dmcep.vision.tiling import Grid, cropped, grid_for, merged
from dmcep.workflows.evaluation import evaluate_split

SPEC = InputSpec(64, 64)
IMPORTED = replace(SPEC, conventions=PreprocessingConfig("letterbox"))


class Patches(Backend):
    name, calls = "patches", 0

    def __call__(self, feed):
        self.calls += 1
        boxes = np.zeros((len(feed["image"]), 50, 4), np.float32)
        for own, image in zip(boxes, feed["image"], strict=True):
            stats = cv2.connectedComponentsWithStats((image[0] > 127).astype(np.uint8))[2][1:]
            own[: len(stats)] = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
        return boxes, np.float32(0.9) * (boxes[..., 2:3] > 0)

    @staticmethod
    def version():
        return "1"


def detector(spec=SPEC, batch=1, lanes=1):
    backend = Patches()
    backend.batch, backend.lanes = batch, lanes
    return Pipeline(backend, ("patch",), spec)


def picture(size, boxes):
    image = np.zeros(size[::-1], np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 255
    return image


def assert_each_once(found, boxes, iou=0.7):
    assert len(found) == len(boxes)
    assert (pairwise_iou(np.array(boxes), found.boxes).max(1) > iou).all()


@pytest.mark.parametrize(
    ("spec", "size", "tile", "count"),
    [
        (SPEC, (4096, 4096), None, 0),
        (SPEC, (640, 480), None, 0),
        (SPEC, (200, 1600), (200, 200), 15),
        (SPEC, (400, 200), (200, 200), 3),
        (replace(SPEC, aspect=8), (1600, 200), None, 0),
        (replace(SPEC, aspect=8), (1600, 1600), (1600, 200), 15),
        (InputSpec(320, 32), (55, 1250), None, 0),
        (IMPORTED, (1920, 1080), None, 0),
        (IMPORTED, (1325, 346), None, 0),
        (IMPORTED, (200, 1600), (200, 200), 15),
        (replace(IMPORTED, aspect=1), (600, 200), (200, 200), 5),
        (replace(SPEC, tile=(100, 100)), (400, 250), (100, 100), 15),
        (replace(SPEC, tile=(100, 100)), (90, 80), None, 0),
    ],
)
def test_only_another_aspect_or_a_model_of_tiles_makes_tiles(spec, size, tile, count):
    grid = grid_for(spec, size)
    assert (grid.tile, len(grid)) == (tile, count) if tile else grid is None


def test_a_picture_of_too_many_tiles_is_refused():
    with pytest.raises(DmcepError, match="makes 199999 tiles of 1x1"):
        detector()(np.zeros((1, 100_000), np.uint8))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("spec", [SPEC, IMPORTED])
def test_a_strip_gives_each_object_once_wherever_the_seams_fall(spec, seed):
    rng = np.random.default_rng(seed)
    edges = rng.integers(20, (45, 45, 260, 45), (6, 4)).cumsum().reshape(-1, 2) - 20
    boxes = np.array([(x := rng.integers(80), a, x + 40, b) for a, b in edges])
    # Every other object may be longer than a tile.
    boxes[1::2, 1], boxes[1::2, 3] = edges[::2, 1] + 20, edges[1::2, 1] - 20
    size = 128, edges.max() + int(rng.integers(1, 90))
    if seed % 2:
        boxes, size = boxes[:, [1, 0, 3, 2]], size[::-1]
    found = detector(spec, 1 + seed % 3, 1 + seed // 4)(picture(size, boxes))
    assert_each_once(found, boxes)


@pytest.mark.parametrize("seed", range(5))
def test_a_model_of_tiles_finds_what_is_too_small_for_the_whole_frame(seed):
    rng = np.random.default_rng(seed)
    corners = np.mgrid[0:500:41, 0:400:37].reshape(2, -1).T + rng.integers(0, 20, (143, 2))
    boxes = np.hstack([corners, corners + 4])
    image = picture((520, 400), boxes)
    assert len(detector()(image)) == 0
    assert_each_once(detector(replace(SPEC, tile=(64, 64)))(image), boxes, 0.99)


def test_an_object_across_four_tiles_is_one():
    boxes = [(30, 25, 150, 100)]
    assert_each_once(
        detector(replace(SPEC, tile=(64, 64)))(picture((200, 200), boxes)), boxes, 0.99
    )


def test_strips_and_frames_share_a_batch():
    pairs = [(picture((64, 64 * n), [(8, 64 * n - 30, 30, 64 * n - 8)]), None) for n in (1, 5, 1)]
    tops = [found.boxes[:, 1].tolist() for found in detector(batch=4).stream(pairs)]
    assert tops == [[34], [290], [34]]


def test_a_box_below_its_threshold_never_displaces_a_reported_one():
    def one(box, score):
        return Detections(np.array([box], np.float32), np.float32([score]), np.array([0]))

    results = [one([0.8, 0.2, 1, 0.4], 0.9), one([0.3, 0.2, 0.7, 0.4], 0.01)]
    found = merged(Grid((150, 100), (100, 100), 0.5), results, np.array([0.25]))
    np.testing.assert_allclose(found.boxes, [[80, 20, 100, 40]], atol=1e-4)
    np.testing.assert_allclose(found.scores, [0.9])


def test_work_grows_with_a_strips_length_and_memory_does_not():
    spec, peaks, calls = replace(SPEC, depth=DepthSpec("uint16", 100.0)), [], []
    for frames in 8, 80:
        image = np.zeros((256 * frames, 256), np.uint8)
        depth = np.random.default_rng(0).integers(900, 1000, image.shape, np.uint16)
        depth[::9, ::9] = 65535
        tracemalloc.start()
        (opened := detector(spec))(image, depth)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        calls.append(opened.backend.calls)
    assert calls == [15, 159]
    assert peaks[1] < 1.2 * peaks[0]


def test_depth_of_another_resolution_is_cut_at_the_same_place():
    depth = np.arange(40).reshape(10, 4)
    image, part = cropped(np.zeros((20, 8)), depth, (0, 6, 8, 14))
    assert image.shape == (8, 8)
    np.testing.assert_array_equal(part, depth[3:7])


def test_an_object_larger_than_a_tile_keeps_a_label():
    grid = Grid((400, 100), (100, 100), 0.25)
    labels = Labels(np.array([[0, 0, 0.5, 1], [0.9, 0, 0.95, 0.1]]), np.array([0, 1]))
    assert [grid.labels_of(x, labels).classes.tolist() for x in grid] == [[0], [0], [], [], [1]]
    np.testing.assert_allclose(
        grid.labels_of((300, 0, 400, 100), labels).boxes, [[0.6, 0, 0.8, 0.1]], atol=1e-6
    )


@pytest.fixture
def specks(tmp_path):
    """Frames of 256x128 with two specks of 4 pixels."""
    for split in "train", "val":
        for folder in "images", "labels":
            (tmp_path / folder / split).mkdir(parents=True)
        for number in range(2):
            corners = (20 + number, 20), (200, 100 + number)
            image = picture((256, 128), [(x, y, x + 4, y + 4) for x, y in corners])
            cv2.imwrite(str(tmp_path / f"images/{split}/{number}.png"), image)
            rows = (f"0 {(x + 2) / 256} {(y + 2) / 128} {4 / 256} {4 / 128}\n" for x, y in corners)
            (tmp_path / f"labels/{split}/{number}.txt").write_text("".join(rows))
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [patch]")
    return open_dataset(tmp_path)


def test_training_sees_tiles_with_their_labels_and_eval_scores_whole_pictures(specks):
    whole, spec = survey(specks, 64, False), survey(specks, 64, False, 64)
    assert (whole.width, whole.height, whole.aspect, whole.tile) == (64, 32, 2, None)
    assert (spec.width, spec.height, spec.aspect, spec.tile) == (64, 64, 1, (64, 64))
    frames = FrameSet(specks, "train", spec)
    assert len(frames) == 2 * 5 * 3
    for sample, (frame, labels) in zip(frames.samples, frames, strict=True):
        drawn = picture((64, 64), labels.boxes.round().astype(int))
        np.testing.assert_array_equal(drawn, frame.image[..., 0])
        np.testing.assert_array_equal(drawn, sample.read(False)[0])
        np.testing.assert_allclose(64 * sample.labels(specks.names).boxes, labels.boxes, atol=1e-3)
    scored = evaluate_split(detector(spec), specks, "val")
    assert (scored.to_json()["images"], scored.overall.map50_95) == (2, pytest.approx(1))


def test_train_stores_its_tiles_with_the_model(cli, specks, tmp_path):
    from dmcep.model.checkpoint import load_checkpoint
    from dmcep.train.initial import adapted

    (recipe := tmp_path / "r.yaml").write_text(
        "model: {width: 0.0625, smcfa: []}\nschedule: {steps_per_epoch: 1, crop: 0}"
    )
    options = "--imgsz", 64, "--tile", 100, "--epochs", 1, "--batch", 2, "--recipe", recipe
    assert cli("train", "--data", specks.source, "--out", tmp_path / "run", *options)[0] == 0
    model = load_checkpoint(tmp_path / "run/best.safetensors")
    assert model.spec.input.tile == (100, 100)
    # Training further keeps them, until a tile is given that holds the whole frame.
    tiles = [adapted(model, specks, 64, given).spec.input.tile for given in (None, 128, 256)]
    assert tiles == [(100, 100), (128, 128), None]
