"""Comparisons of simulated trips, long enough for their chainages to drift."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dmcep.service.changes import compared
from dmcep.service.position import spans
from dmcep.service.priority import misnamed, prioritized
from dmcep.service.results import Coverage, Extent, Finding, Seen, Summary
from dmcep.service.settings import ClusterRule, PrioritySettings
from dmcep.service.verdicts import Verdict

PITCH_M = 0.6


def finding(name, at_m, side=1, rail="left", key=None, **facts):
    return Finding(
        **{"name": name, "score": 0.9} if name else {},
        ids=(key or f"{name} {at_m} {side} {rail}",),
        seen=(Seen("", Path(), 0, [0, 0, 1, 1], None),),
        run=Path(),
        chainage_m=at_m,
        frame="",
        frame_number=0,
        evidence=None,
        picture=None,
        rail=rail,
        length_m=0.1,
        right_of_rail_m=0.15 * side,
        **facts,
    )


def coverage(inspected_m=((0, 1),), seats_m=(), rail="left", names=""):
    inspected_m, seats_m = np.array(inspected_m, float), np.array(seats_m)
    facts = inspected_m, seats_m, PITCH_M, frozenset(names), True, None, 0
    return Coverage(Path(), None, None, rail, [], *facts)


def trip(defects, sleepers=400, drift=lambda at_m: 0 * at_m, lost=None, seed=0, **covered):
    """`defects` are of class, sleeper and side. `lost` is the first and last sleeper of a gap."""
    rng, true_m = np.random.default_rng(seed), PITCH_M * np.arange(sleepers)
    seats_m = true_m + drift(true_m) + rng.normal(0, 0.02, sleepers)
    shown = np.ones(sleepers, bool)
    inspected_m = np.array([[seats_m[0] - 0.3, seats_m[-1] + 0.3]])
    if lost:
        shown[lost[0] : lost[1] + 1] = False
        inspected_m = spans.without(inspected_m, seats_m[None, lost] + np.array([-0.3, 0.3]))
    listed = [
        finding(name, seats_m[at] + rng.normal(0, 0.02), side, key=(name, at, side))
        for name, at, side in sorted(defects, key=lambda each: each[1])
        if shown[at]
    ]
    found, hidden = ([x for x in listed if (x.score is None) == kind] for kind in (False, True))
    covered = [coverage(inspected_m, seats_m[shown], **covered)]
    return Summary(
        {}, Extent("", 0, 1, 0), found, {}, None, hidden, [], [], {}, *[None] * 4, covered
    )


def changes(new, old):
    both = compared(new, old)
    return {each.id: each.change for each in (*both.findings, *both.earlier)}


@pytest.mark.parametrize(("sleepers", "count"), [(300, 90), (3000, 300), (20_000, 40)])
@pytest.mark.parametrize(
    "drift",
    [lambda x: 3 + 0 * x, lambda x: -3 * x / x[-1], lambda x: 3 * np.sin(9 * x / x[-1] / 2)],
    ids=["offset", "worn wheel", "wandering"],
)
def test_each_finding_gets_its_change_despite_3_m_of_drift(sleepers, count, drift):
    tally = Counter()
    for seed in range(3):
        rng, lost = np.random.default_rng(seed), (int(0.4 * sleepers), int(0.5 * sleepers))
        places = rng.choice(2 * sleepers, count * 4 // 3, replace=False).tolist()
        defects = [(str(rng.choice([*"aaabcd"])), at // 2, at % 2 * 2 - 1) for at in places]
        before, now = defects[:count], defects[count // 3 :]
        new = trip(now, sleepers, drift, lost, seed + 10)
        for each, change in changes(new, trip(before, sleepers, seed=seed)).items():
            expected = "gone" if each not in now else "persisting" if each in before else "new"
            if lost[0] <= each[1] <= lost[1]:
                assert change == "not_seen_again"
            else:
                tally[change == expected] += 1
    assert tally[True] >= 0.98 * tally.total()


def test_counting_sleepers_tells_a_new_defect_from_its_mended_neighbour():
    """By chainage alone they are one: the drift has grown to just the 3 m between them."""
    lasting = [("a", 5, 1), ("b", 9, -1)]
    old = trip([*lasting, ("c", 905, 1)], 1000)
    new = trip([*lasting, ("c", 900, 1)], 1000, lambda at_m: at_m / 180)
    assert new.findings[-1].chainage_m == pytest.approx(old.findings[-1].chainage_m, abs=0.1)
    assert [changes(new, old)["c", at, 1] for at in (900, 905)] == ["new", "gone"]


def test_the_count_goes_on_across_a_gap_with_an_odometer_that_is_5_percent_out():
    defects = [("a", 5, 1), ("b", 9, -1), ("c", 90, 1)]
    new = trip(defects, 100, lambda at_m: at_m / 20, lost=(30, 70))
    assert {*changes(new, trip(defects, 100)).values()} == {"persisting"}


def test_a_defect_is_gone_only_where_it_would_have_been_seen():
    lasting = [("a", 50, 1), ("a", 60, -1), ("a", 300, 1)]
    old = trip([*lasting, ("a", 100, 1), ("a", 110, 1), ("b", 120, 1)])
    new = trip([*lasting, (None, 100, 1), (None, 110, -1)], drift=lambda x: 3 + 0 * x, names="a")
    found = changes(new, old)
    assert found["a", 100, 1] == "not_seen_again"  # Snow covers it.
    assert found["a", 110, 1] == "gone"  # Snow covers only the other side.
    assert found["b", 120, 1] == "not_seen_again"  # The new model has no such class.
    misplaced = replace(new, coverage=[replace(new.coverage[0], misplaced=True)])
    assert changes(misplaced, old)["a", 110, 1] == "not_seen_again"
    unplaced = replace(old, findings=[*old.findings, finding("a", None, key="tunnel")])
    assert changes(new, unplaced)["tunnel"] == "not_seen_again"


def test_with_nothing_to_line_up_by_a_gap_counts_as_wider():
    old = trip([("a", 100, 1), ("a", 195, 1)])
    found = changes(trip([], lost=(200, 250)), old)
    assert [*found.values()] == ["gone", "not_seen_again"]


@pytest.mark.parametrize("other", [{"drift": lambda x: 50 + 0 * x}, {"rail": "right"}])
def test_trips_that_do_not_belong_together_raise_an_alarm_and_nothing_is_gone(other):
    rng = np.random.default_rng(0)
    defects = [(str(rng.choice([*"abcdef"])), at, 1) for at in rng.choice(400, 40, replace=False)]
    both = compared(trip(defects, **other), trip(defects))
    assert [each.change for each in both.earlier] == ["not_seen_again"] * 40
    assert [alarm.kind for alarm in both.alarms] == ["against"]


RULES = PrioritySettings({"a": 4, "b": 1}, 5, (ClusterRule(2, 3), ClusterRule(3, 2)), ("tool",))


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ([("a", 0), ("c", 1.2), ("b", 2.4)], [(4, 1), (5, 1), (1, 1)]),
        ([("a", 0), ("b", 0.6, -1), ("a", 1.25)], [(2, 3), (1, 3), (2, 3)]),
        ([("a", 0), ("a", 0.05, -1)], [(4, 1), (4, 1)]),
        ([("a", 0), ("a", 0.6, 1, "right")], [(4, 1), (4, 1)]),
        ([("a", 0), ("tool", 0.6), ("a", 1.2)], [(4, 1), (5, None), (4, 1)]),
        ([("a", 0), (None, 0.6), ("a", 1.2)], [(3, 2)] * 3),
        ([("a", None), ("a", 0.3)], [(4, None), (4, 1)]),
    ],
    ids=["apart", "three", "one sleeper", "two rails", "debris", "hidden between", "unplaced"],
)
def test_faults_in_a_row_on_one_rail_raise_the_priority(findings, expected):
    ranked = prioritized(
        [finding(*x) for x in findings], RULES, [coverage(), coverage(rail="right")]
    )
    assert [(each.priority, each.in_a_row) for each in ranked] == expected


def test_priority_follows_the_review():
    verdicts = Verdict("relabelled", "b"), Verdict("rejected"), Verdict(None, note="Look again")
    findings = [finding("a", PITCH_M * at, verdict=each) for at, each in enumerate(verdicts)]
    assert [x.priority for x in prioritized(findings, RULES, [coverage()])] == [1, None, 4]


@pytest.mark.parametrize("name", ["a", None])
def test_a_fastener_relabelled_as_sound_has_no_priority_and_ends_a_cluster(name):
    middle = finding(name, PITCH_M, verdict=Verdict("relabelled", "fastener"))
    findings = [finding("a", 0), middle, finding("a", 2 * PITCH_M)]
    ranked = prioritized(findings, RULES, [coverage()], ["fastener"])
    assert [(x.priority, x.in_a_row) for x in ranked] == [(4, 1), (None, None), (4, 1)]


def test_a_rule_for_a_class_that_the_model_lacks_raises_an_alarm():
    (alarm,) = misnamed(PrioritySettings({"nut_mis": 1}), frozenset({"nut_miss"}))
    assert "Did you mean `nut_miss`?" in alarm.message
    assert misnamed(PrioritySettings(), frozenset({"crack"})) == []
