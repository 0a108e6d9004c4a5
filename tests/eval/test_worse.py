"""The one definition of worse, on made-up detections whose losses can be counted by hand."""

import numpy as np
import pytest

from dmcep.compress.budget import Budget
from dmcep.eval.bootstrap import compare, compare_runs
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.matching import match
from dmcep.eval.worse import AccuracyLimits, accuracy_checks
from dmcep.gate.baseline import Limits
from dmcep.gate.recorded import graph_record, losses_since
from dmcep.gate.verdicts import graph_checks
from dmcep.vision.boxes import Labels
from dmcep.vision.detections import Detections

BOX, ELSEWHERE = [0.0, 0, 10, 10], [50.0, 50, 60, 60]


def results(objects, faint=(), alarms=()):
    """Each frame has one object, which is found: under the threshold for the frames in `faint`.

    `objects` counts each class's. `alarms` lists the frame and the class of each false alarm.
    """
    kinds = np.repeat(np.arange(len(objects)), objects)
    labels, found = [Labels(np.array([BOX]), kinds[at, None]) for at in range(len(kinds))], []
    for frame, kind in enumerate(kinds):
        false = [each for at, each in alarms if at == frame]
        scores = np.array([0.4 if frame in faint else 0.9] + [0.6] * len(false))
        boxes = np.array([BOX] + [ELSEWHERE] * len(false))
        found.append(Detections(boxes, scores, np.array([kind, *false])))
    names = tuple("abcdefghijklm"[: len(objects)])
    return Evaluation(
        names, np.full(len(names), 0.5), match(found, labels, len(names)), found, labels
    )


CASES = {
    "one object of 35 is chance": ([35, 35], {"faint": [0]}, []),
    "one false alarm is chance": ([6, 6], {"alarms": [(0, 0)]}, []),
    "a lost class of one object": ([11, 1], {"faint": [11]}, ["recall of b", "mean recall"]),
    "one object of 8": ([8, 8, 8], {"faint": [0]}, ["recall of a"]),
    "one object of each class": ([30] * 8, {"faint": range(0, 240, 30)}, ["mean recall"]),
    "a false alarm in most frames": (
        [4, 4, 4],
        {"alarms": [(frame, frame % 3) for frame in range(8)]},
        ["false alarms"],
    ),
    "a flood in a single frame": (
        [6, 6],
        {"alarms": [(0, 0)] * 30},
        ["false alarms of a", "false alarms"],
    ),
    "a flood in a rare class": ([290, 10], {"alarms": [(0, 1)] * 12}, ["false alarms of b"]),
    "a flood in a class with no objects": (
        [300, 0],
        {"alarms": [(frame, 1) for frame in range(12)]},
        ["false alarms of b"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_gate_and_compress_agree_on_the_same_frames(case):
    objects, change, expected = CASES[case]
    before, after = results(objects), results(objects, **change)
    checks = graph_checks(graph_record(before, "any", 1), after, 1, Limits())
    assert [each.name for each in checks if each.failed] == expected
    breach = Budget().breach(compare(before, after), {})
    assert breach.startswith(f"is worse in {expected[0]}:") if expected else breach is None


def test_without_chance_every_limit_applies_to_the_measured_value():
    lost = compare(results([35, 35]), results([35, 35], faint=[0]))
    checks = accuracy_checks(lost, AccuracyLimits(chance=0))
    assert [each.name for each in checks if each.failed] == ["recall of a", "mean recall"]


def test_a_budget_below_zero_asks_for_a_gain():
    same = compare(*[results([5])] * 2)
    assert (Budget(0).breach(same, {}), bool(Budget(-0.5).breach(same, {}))) == (None, True)


def test_a_class_with_no_objects_is_not_judged():
    checks = accuracy_checks(compare(*[results([5, 0])] * 2), AccuracyLimits())
    assert [(x.name, x.status) for x in checks if x.name[-2:] == " b"] == [
        ("class b", "not judged")
    ]
    assert Budget().verdict(None, 1) == "not judged"


@pytest.mark.parametrize("frames", [1, 3, 12])
def test_frames_that_all_agree_leave_an_interval_as_wide_as_one_object(frames):
    same = results([frames])
    lost, runs = compare(same, same), compare_runs([same], [same])
    for drop in lost.map50_95, lost.classes["a"].ap, lost.classes["a"].recall, runs["map50"]:
        low, high = drop.interval95
        assert low < 0 < high
        assert high - low > 100 / frames


def test_a_record_gives_the_errors_of_the_detections_that_it_was_made_from():
    before = results([40, 20, 0], faint=[1, 50], alarms=[(3, 0), (3, 2), (45, 1)])
    after = results([40, 20, 0], faint=[2, 3, 41], alarms=[(9, 1), (45, 1)])
    record, live = graph_record(before, "any", 1), compare(before, after)
    stored = losses_since(record, after)
    assert (stored.false_alarms, stored.unlabelled) == (live.false_alarms, live.unlabelled)
    for name, drop in live.classes.items():
        for figure in "ap", "recall", "false_alarms":
            mine, theirs = getattr(stored.classes[name], figure), getattr(drop, figure)
            assert (mine.points, mine.error) == pytest.approx((theirs.points, theirs.error))
            assert mine.error > 0
    assert sum(map(len, record.per_frame.values())) < 8 * 60
    with pytest.raises(ValueError, match="fit"):
        losses_since(record, results([5, 5, 0]))
