"""Pictures of two rails, from the draft of their profile to findings."""

import json

import cv2
import numpy as np
import pytest

from dmcep import Detector
from dmcep.data.check import check_dataset
from dmcep.data.dataset import open_dataset
from dmcep.data.synth.bscan import NAMES
from dmcep.vision.boxes import pairwise_iou
from dmcep.workflows.demo import BSCAN_CHECKPOINT
from dmcep.workflows.evaluation import evaluate_split
from tests.bscan.screens import DARK, HEIGHT, WINDOW, five_probes
from tests.bscan.test_instrument import named

FILES, WIDTH = 4, WINDOW.width


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The folder, and each defect's rail, class and box along the whole recording."""
    folder = tmp_path_factory.mktemp("panes")
    rails = [five_probes([8, rail], FILES * WIDTH) for rail in range(2)]
    truth = [
        (rail, kind, box)
        for rail, (_, labels) in enumerate(rails)
        for kind, box in zip(
            labels.classes, labels.scaled(FILES * WIDTH, HEIGHT).boxes, strict=True
        )
    ]
    for kind in "images", "labels":
        (folder / kind).mkdir()
    for file in range(FILES):
        image = WINDOW.draw([probes[:, file * WIDTH :][:, :WIDTH] for probes, _ in rails])
        cv2.imwrite(str(folder / f"images/{file}.png"), image)
        rows = [
            np.r_[
                kind, np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]] / (image.shape[1::-1] * 2)
            ]
            for _, kind, box in whole_in(file, truth)
        ]
        np.savetxt(folder / f"labels/{file}.txt", rows, "%g")
    named(folder, image, DARK)
    return folder, truth


def whole_in(file, truth):
    """In the picture's pixels."""
    return [
        (rail, kind, box + WINDOW.corners[rail] * 2 - np.array([file * WIDTH, 0] * 2))
        for rail, kind, box in truth
        if file * WIDTH <= box[0] and box[2] <= (file + 1) * WIDTH
    ]


def test_defects_are_found_in_their_pane_and_named_by_their_rail(recording):
    folder, truth = recording
    detector, seen = Detector(BSCAN_CHECKPOINT, instrument=folder / "mine.yaml"), set()
    for file in range(FILES):
        found = detector(cv2.imread(str(folder / f"images/{file}.png")))
        for rail, kind, box in whole_in(file, truth):
            overlaps = pairwise_iou(box[None], found.boxes)[0]
            best = overlaps.argmax()
            assert (overlaps[best] > 0.5, found.classes[best]) == (True, kind)
            assert found.zones[best].split()[0] == ("left", "right")[rail]
            seen.add(rail)
    assert seen == {0, 1}


def test_a_data_set_has_one_sample_for_each_rail(recording):
    folder, truth = recording
    (folder / "data.yaml").write_text(f"test: images\ninstrument: mine.yaml\nnames: {list(NAMES)}")
    dataset = open_dataset(folder)
    assert not check_dataset(dataset)["test"].problems
    counts = [len(dataset.labels(sample).classes) for sample in dataset.samples("test")]
    assert counts == [
        sum(each[0] == rail for each in whole_in(file, truth))
        for file in range(FILES)
        for rail in range(2)
    ]
    assert evaluate_split(Detector(BSCAN_CHECKPOINT), dataset, "test").overall.map50 > 0.85


def test_a_run_lists_each_defect_once_with_its_rail_and_chainage(recording, cli, bscan_bundle):
    folder, truth = recording
    (config := folder / "run.yaml").write_text("instrument: mine.yaml\nposition: {start_m: 500}")
    run = folder / "run"
    assert cli("run", bscan_bundle, "--source", folder, "--out", run, "--config", config)[0] == 0
    assert cli("report", run, "--json", folder / "report.json")[0] == 0
    findings = json.loads((folder / "report.json").read_text())["findings"]
    for rail, kind, box in truth:
        at_m = 500 + (box[0] + box[2]) / 1000  # Its middle, at 2 mm a pixel.
        near = [x for x in findings if abs(x["chainage_m"] - at_m) < 0.04]
        own = [x["name"] for x in near if x["zone"].startswith(("left", "right")[rail])]
        assert own == [NAMES[kind]]
