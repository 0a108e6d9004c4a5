"""Each trip also asserts that no defect is placed wrongly, or unplaced without an alarm."""

from dataclasses import replace

import numpy as np
import pytest

from dmcep.service.position.counting import Frames
from dmcep.service.position.findings import Sightings, objects
from dmcep.service.position.logs.loading import PositionLog
from dmcep.service.position.placing import place_frames
from dmcep.service.settings import PositionSettings
from tests.service.trips import EPOCH_S, START_M, Trip

NAN = float("nan")
BY_FRAME = "frame,chainage_m"


def places(counters, settings, kind="", log=()):
    size, rows = len(counters), np.array(log, float).reshape(-1, 2)
    unknown, no = np.full(size, NAN), np.zeros(size, bool)
    frames = Frames([*map(str, counters)], no.astype(int), np.array(counters), unknown, no, no)
    return place_frames(frames, settings, PositionLog(kind, rows), unknown, [None] * size)


@pytest.fixture
def trip(tmp_path):
    return Trip(tmp_path, log=True)


@pytest.fixture
def timed(tmp_path):
    return Trip(tmp_path, log=True, name_unit_s=1).fill(range(EPOCH_S, EPOCH_S + 30))


def logged(metres):
    return [(n, START_M + metre) for n, metre in enumerate(metres)]


def fixes(seconds):
    return [(EPOCH_S + s, f"{s / 110_574:.8f}", 11) for s in seconds]


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        ([8, 9, 10, 13], [100, 98, 96, 90]),
        ([1700000000033, 1700000000066, 1700000000100], [100, 98, 96]),
    ],
)
def test_a_counter_places_frames_and_time_stamps_go_by_order(counters, expected):
    chainage_m = places(counters, PositionSettings(100, "decreasing", 2)).chainage_m
    np.testing.assert_array_equal(chainage_m, expected)


@pytest.mark.parametrize("names", [["a_1", "b_1", "b_7"], ["ant", "bee", "cat"]])
def test_names_that_are_no_counter_go_by_order(tmp_path, names):
    assert Trip(tmp_path).fill(names).run().placed == [0, 1, 2]


def test_a_falling_log_turns_the_frames_round_and_a_tunnel_is_not_guessed():
    log = [(0, 50), (1, 49), (2, 48), (3, 47), (40, 10)]
    settings = PositionSettings(log="x", frame_length_m=1)
    found = places([1, 2, 20, 40], settings, "frame chainage_m", log)
    assert set(found.length_m) == {-1}
    np.testing.assert_array_equal(found.chainage_m, [49, 48, NAN, 10])


@pytest.mark.parametrize(
    ("names", "rows", "why"),
    [([500, 501, 502, 0, 1], 600, "began again"), (range(500, 505), 503, "cover")],
)
def test_a_frame_with_no_chainage_has_its_true_cause(trip, names, rows, why):
    trip.fill(names).write_log(BY_FRAME, logged(range(-500, rows - 500))[500:]).run()
    assert (trip.placed, why in trip.alarms) == ([0, 1, 2], True)


def test_track_that_the_log_shows_and_no_frame_does_is_a_gap(trip):
    trip.fill(range(5, 10), range(5, 10)).write_log(BY_FRAME, logged(range(20))).run()
    assert trip.spans == [(100, 104.5), (109.5, 119)]


@pytest.mark.parametrize(
    ("readings", "placed"),
    [
        ([min(n, 8) for n in range(20)], [*range(8)]),
        ([n if n < 8 else max(n - 4, 8) for n in range(20)], [*range(8)]),
    ],
)
def test_an_odometer_that_sticks_places_nothing_from_there_on(trip, readings, placed):
    trip.fill(range(20)).write_log(BY_FRAME, logged(readings)).run()
    assert (trip.placed, "stood still" in trip.alarms) == (placed, True)


def test_an_odometer_that_catches_up_places_frames_again(trip):
    trip.fill(range(30)).write_log(
        BY_FRAME, logged(8 if 8 < n < 14 else n for n in range(30))
    ).run()
    assert {*range(7), *range(16, 30)} <= set(trip.placed)


def test_a_car_may_stand_and_reverse(trip):
    metres = [0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 8, 8, 8, 7, 6, 5, 4, 3, 2, 2, 3]
    trip.fill(range(21), metres).write_log(BY_FRAME, logged(metres))
    for path in trip.source.glob("*/1[56].npy"):
        path.unlink()
    assert (len(trip.run().placed), trip.spans, trip.alarms) == (19, [(105.5, 103.5)], "")


@pytest.mark.parametrize(("first", "placed"), [(2, 30), (15, 0)])
def test_distances_count_from_the_first_frame_or_not_at_all(timed, first, placed):
    timed.write_log("time_s,distance_m", [(EPOCH_S + s, 5000 + s) for s in range(first, 30)])
    assert len(timed.run().placed) == placed


@pytest.mark.parametrize(("resumes_at", "placed"), [(10, 30), (15, 30), (25, 15)])
def test_a_rotated_gnss_log_goes_on_only_if_nothing_is_missing(timed, resumes_at, placed):
    timed.write_log("time_s,lat,lon", fixes(range(15))).run()
    timed.write_log("time_s,lat,lon", fixes(range(resumes_at, 30))).run()
    assert timed.placed == [*range(placed)]


def test_the_runs_copy_follows_a_log_that_is_corrected(trip):
    trip.fill(range(10)).write_log(BY_FRAME, [*logged(range(10)), (10, 110.6)]).run()
    trip.fill(range(10, 20), range(10, 20)).write_log(BY_FRAME, logged(range(20))).run()
    assert trip.placed == [*range(20)]


def test_the_log_of_a_second_trip_does_not_move_the_first(trip):
    trip.fill(range(10)).write_log(BY_FRAME, logged(range(10))).run().empty()
    trip.fill(range(20), range(50, 70)).write_log(BY_FRAME, logged(range(50, 70))).run()
    assert trip.placed == [*range(10)]


def test_without_its_log_a_frame_has_no_place(trip):
    trip.settings = replace(trip.settings, position=replace(trip.settings.position, log="absent"))
    assert "cover" in trip.fill(range(3)).run().alarms


def test_only_the_same_object_is_joined():
    settings = PositionSettings(10, metres_per_frame=1, frame_length_m=2, ahead="left")
    rows = [
        (0, "nut", 0.9, [0.0, 0.2, 0.08, 0.3]),  # Cut by the edge, so the next one places it.
        (1, "nut", 0.8, [0.48, 0.2, 0.58, 0.3]),
        (1, "nut", 0.8, [0.48, 0.7, 0.58, 0.8]),  # On the other side of the rail.
        (1, "rag", 0.8, [0.48, 0.2, 0.58, 0.3]),
    ]
    frames, names, scores, boxes = map(np.array, zip(*rows, strict=True))
    groups = objects(
        Sightings(frames, names, scores, boxes), places([0, 1], settings), "left", np.zeros(2, int)
    )
    found = [(*group[0], len(group)) for group in groups]
    assert sorted(found) == [(row, pytest.approx(10.94), 2 if row == 1 else 1) for row in (1, 2, 3)]
