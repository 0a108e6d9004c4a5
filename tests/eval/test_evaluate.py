from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dmcep.compress.budget import Budget
from dmcep.eval.bootstrap import compare
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.matching import match
from dmcep.eval.thresholds import with_chosen_thresholds
from dmcep.vision.boxes import Labels
from dmcep.vision.detections import Detections

NAMES = ("a", "b", "never seen")


def scored(detections, labels, threshold=0.25):
    return Evaluation(
        NAMES, np.full(3, threshold), match(detections, labels, 3), detections, labels
    )


def random_frames(seed, count=30):
    rng, labels, detections = np.random.default_rng(seed), [], []
    for _ in range(count):
        corners = rng.uniform(0, 200, (rng.integers(5), 2))
        boxes = np.hstack([corners, corners + rng.uniform(20, 90, corners.shape)])
        labels.append(Labels(boxes, rng.integers(2, size=len(boxes))))
        rows = rng.integers(len(boxes), size=rng.integers(8)) if len(boxes) else np.zeros(0, int)
        kinds = np.where(rng.random(len(rows)) < 0.8, labels[-1].classes[rows], 2)
        jittered = boxes[rows] + rng.normal(0, 3, (len(rows), 4))
        detections.append(Detections(jittered, rng.random(len(rows)).round(2), kinds))
    return detections, labels


def pycocotools_scores(detections, labels):
    def row(image, box, kind):
        size = box[2:] - box[:2]
        return {
            "image_id": image,
            "category_id": int(kind),
            "bbox": [*box[:2], *size],
            "area": size.prod(),
        }

    truth = [
        {**row(index, *each), "iscrowd": is_crowd}
        for index, frame in enumerate(labels)
        for is_crowd, part in enumerate(filter(None, (frame, frame.crowd)))
        for each in zip(part.boxes, part.classes, strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(labels))],
        "categories": [{"id": index} for index in range(3)],
        "annotations": [{**x, "id": index + 1} for index, x in enumerate(truth)],
    }
    coco.createIndex()
    results = [
        {**row(index, box, kind), "score": score}
        for index, frame in enumerate(detections)
        for box, kind, score in zip(frame.boxes, frame.classes, frame.scores, strict=True)
    ]
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    return reference.stats[:2]


@pytest.mark.parametrize("seed", range(5))
def test_map_equals_pycocotools(seed, monkeypatch):
    monkeypatch.setattr("dmcep.eval.matching._AT_ONCE", 7 if seed % 2 else 1000)
    overall = scored(*random_frames(seed)).overall
    assert 0.05 < overall.map50_95 < overall.map50 < 0.95
    expected = pycocotools_scores(*random_frames(seed))
    np.testing.assert_allclose([overall.map50_95, overall.map50], expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_map_equals_pycocotools_with_crowd_regions(seed):
    detections, whole = random_frames(seed)
    # Each frame's first object is lost in a crowd region, which covers it wholly or in part.
    margins = np.random.default_rng(seed).uniform(-30, 8, (len(whole), 4)) * (1, 1, -1, -1)
    plain = [Labels(x.boxes[1:], x.classes[1:]) for x in whole]
    labels = [
        replace(rest, crowd=Labels(x.boxes[:1] + margin, x.classes[:1]))
        for rest, x, margin in zip(plain, whole, margins, strict=True)
    ]
    overall = scored(detections, labels).overall
    expected = pycocotools_scores(detections, labels)
    np.testing.assert_allclose([overall.map50_95, overall.map50], expected, atol=1e-6)
    assert overall.map50 > scored(detections, plain).overall.map50 + 0.02


def test_a_detection_in_a_crowd_region_of_its_class_is_no_false_alarm():
    boxes = np.array([[0.0, 0, 10, 10], [20, 0, 30, 10], [20, 20, 30, 30], [60, 0, 70, 10]])
    found = Detections(boxes, np.array([0.9, 0.8, 0.7, 0.6]), np.array([0, 0, 1, 0]))
    crowd = Labels(np.array([[15.0, 0, 50, 50]]), np.array([0]))
    labels = Labels(boxes[:1], np.array([0]), crowd)
    evaluation = scored([found], [labels])
    assert [x.reported_per_frame(0.25).tolist() for x in evaluation.matches] == [[2], [1], [0]]
    assert (evaluation.overall.precision, evaluation.overall.recall) == (0.5, 1)
    assert labels.in_crowd(boxes, found.classes).tolist() == [False, True, False, False]


def test_precision_and_recall_on_a_worked_example():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10]], float)
    found = Detections(boxes[[0, 3, 1]], np.array([0.9, 0.5, 0.1]), np.zeros(3, int))
    figures = scored([found], [Labels(boxes[:3], np.zeros(3, int))]).to_json()
    assert [figures[key] for key in ("precision", "recall", "f1")] == pytest.approx(
        [1 / 2, 1 / 3, 0.4]
    )
    assert figures["classes"]["b"]["map50"] is None


def perfect(counts, score=0.9):
    """One object a frame, each found exactly."""
    box = np.array([[0.0, 0, 10, 10]])
    labels = [Labels(box, np.array([kind])) for kind, n in enumerate(counts) for _ in range(n)]
    return [Detections(box, np.array([score]), each.classes) for each in labels], labels


def missing(detections, frames):
    nothing = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
    return [nothing if index in frames else each for index, each in enumerate(detections)]


def test_thresholds_follow_confidences_that_int8_squeezed():
    evaluation = scored(*perfect([40, 40], score=0.2))
    assert evaluation.overall.recall == 0
    assert with_chosen_thresholds(evaluation).overall.recall == 1


def test_recall_at_the_threshold_is_guarded_though_map_holds():
    detections, labels = perfect([200, 200])
    faint = [replace(x, scores=x.scores / 10) if i < 40 else x for i, x in enumerate(detections)]
    comparison = compare(scored(detections, labels), scored(faint, labels))
    assert comparison.map50_95.points == 0
    assert (comparison.confident, comparison.confident_lost) == (400, 40)
    assert Budget().breach(comparison, {}).startswith("is worse in recall of a: 100.00 to 80.00")


def test_a_small_class_never_reads_as_held():
    evaluation = scored(*perfect([200, 20]))
    verdicts = [Budget().verdict(x, 2) for x in compare(evaluation, evaluation).classes.values()]
    assert verdicts == ["held", "too few examples to tell"]


def test_the_interval_is_the_binomial_one_for_lost_objects():
    detections, labels = perfect([400])
    recall = (
        compare(scored(detections, labels), scored(missing(detections, range(40)), labels))
        .classes["a"]
        .recall
    )
    assert recall.points == pytest.approx(10)
    assert recall.error == pytest.approx(100 * (0.1 * 0.9 / 400) ** 0.5, rel=0.15)
