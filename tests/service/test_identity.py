"""Each trip also asserts that no defect is placed wrongly, or unplaced without an alarm."""

import json
import os
import random
import threading
import time
from collections import Counter

import pytest

from dmcep import DmcepError
from tests.service.trips import EPOCH_S, START_M, Trip, detect

BOTH = "image", "depth"


@pytest.fixture
def trip(tmp_path):
    return Trip(tmp_path)


def bad_day(trip, rng, live):
    """Drive 60 m. Returns how many frames were offered, and the metres that were offered whole."""
    modulus = rng.choice([16, 32, 256, 1000, 65_536] if live else [256, 1000, 65_536])
    counter = rng.choice([0, modulus - rng.randint(3, 15)])
    shots, late, offered, whole, in_leg = [], [], 0, set(), 0
    clock_s = 1.0

    def deliver(stream, metre, number):
        if live:
            shots.append((stream, metre, number, clock_s))
        else:
            trip.put(f"{number:05d}", metre, [stream])

    def run():
        while late:
            deliver(*late.pop(0)[1:])
        if live:
            trip.run(trip.camera(shots))
            shots.clear()
        else:
            trip.run(kill=rng.randint(0, 9))
            trip.run()

    for metre in range(60):
        clock_s += 1 / 25
        event = rng.choice(["sound"] * 14 + ["drop", "orphan", "repeat", "late", "restart", "kill"])
        event = event if in_leg > 2 and metre < 59 else "sound"
        # A restart shows only where the counter falls, and not onto a wrap or a hole.
        if event == "restart" and 12 < counter < modulus - 20:
            if not live:
                run()
                trip.empty()
            counter, in_leg, clock_s = -1, -1, clock_s + 5
        elif event == "kill" and live:
            run()  # Then the camera counts on, and this frame reaches no one.
            in_leg = -1
        elif event != "drop":
            shown = rng.choice(sorted(whole)[-3:]) if event == "repeat" and in_leg > 8 else metre
            first, second = rng.sample(BOTH, 2)
            deliver(first, shown, counter)
            if event == "late":
                late.append((metre + rng.randint(1, 2), second, shown, counter))
            elif event != "orphan":
                deliver(second, shown, counter)
            offered += 1
            whole |= {metre} if shown == metre and event != "orphan" else set()
            if not live and event in ("kill", "late"):
                trip.run(kill=rng.randint(0, 9))
        while late and late[0][0] <= metre:
            deliver(*late.pop(0)[1:])
        counter, in_leg = (counter + 1) % modulus, in_leg + 1
    run()
    return offered, whole


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("seed", range(int(os.environ.get("DMCEP_TEST_TRIPS", "10"))))
def test_each_frame_has_one_record_and_each_defect_is_listed_or_in_a_gap(trip, seed, live):
    offered, whole = bad_day(trip, random.Random(seed), live)
    assert len(trip.frames) == len({(x["leg"], x["sequence"]) for x in trip.frames}) == offered
    assert Counter(metre for metre, _ in trip.found) == Counter(whole)
    for metre in set(range(60)) - whole:
        # Past the last known place, a gap is open at its far end.
        assert any(
            a < START_M + metre < (b or START_M + 60) for a, b in trip.spans if a is not None
        ), metre
    assert trip.placed[:3] == [0, 1, 2]


@pytest.mark.parametrize(
    "ids",
    [
        [n % 8 for n in range(30)],
        [n % 256 + 1 for n in range(250, 280)],
        [n % 2**32 for n in range(2**32 - 9, 2**32 + 21)],
    ],
)
def test_a_camera_that_wraps_goes_on_counting(trip, ids):
    trip.run(trip.camera([(x, n, id) for n, id in enumerate(ids) for x in BOTH]))
    assert (trip.placed, trip.gaps) == ([*range(30)], [])


@pytest.mark.parametrize(
    ("lost", "timed", "placed"), [(0, True, 20), (1, True, 20), (0, False, 10)]
)
def test_only_times_tell_a_lost_frame_0_from_a_counter_without_0(trip, lost, timed, placed):
    frames = [(n, 65_526 + n) for n in range(10)] + [(9 + lost + n, n) for n in range(1, 11)]
    shots = [(x, n, id, 1 + n / 25 if timed else None) for n, id in frames for x in BOTH]
    trip.run(trip.camera(shots))
    assert len(trip.placed) == placed


def test_an_orphan_is_not_paired_a_lap_later(trip):
    shots = [(x, n, n % 8) for n in range(30) for x in BOTH[::-1] if (x, n) != ("depth", 3)]
    assert trip.run(trip.camera(shots)).spans == [(102.5, 103.5)]


def test_an_id_that_is_delivered_twice_moves_no_other(trip):
    trip.run(trip.camera([(x, n, n) for n in [0, 1, 2, 3, 3, 4, 5] for x in BOTH]))
    assert (trip.placed, len(trip.frames), trip.gaps) == ([*range(6)], 7, [])


@pytest.mark.parametrize(("modulus", "copied"), [(64, False), (100, False), (10_000, True)])
def test_a_folder_of_wrapped_names_is_read_in_its_order(trip, modulus, copied):
    frames = [(f"f{(modulus - 10 + n) % modulus:04d}", n) for n in range(20)]
    trip.fill(*zip(*(sorted(frames) if copied else frames), strict=True)).run()
    assert (trip.placed, trip.gaps) == ([*range(20)], [])


@pytest.mark.parametrize(
    "names", [[*range(500, 510), *range(10)], [f"day{n // 10}_{n % 10}" for n in range(20)]]
)
def test_after_a_restart_frames_have_no_place_and_the_break_is_a_gap(trip, names):
    trip.fill(names).run()
    assert (trip.placed, len(trip.found), trip.spans) == ([*range(10)], 20, [(109.5, None)])


@pytest.mark.parametrize("first_trip_had", [[], ["image"], ["depth"], ["corrupt"]])
def test_a_second_trip_fills_no_gap_of_the_first(trip, first_trip_had):
    trip.fill(range(16))
    for path in trip.source.glob("*/[45].npy"):
        if first_trip_had == ["corrupt"]:
            path.write_bytes(b"corrupt")
        elif path.parent.name.rstrip("s") not in first_trip_had:
            path.unlink()
    trip.run().empty()
    trip.fill(range(4, 20), range(50, 66)).run()
    assert (trip.spans[0], len(trip.found)) == ((103.5, 105.5), 30)


@pytest.mark.parametrize("stray", ["preview", "a1", "000003 (copy)", "999999", "20270105"])
def test_a_stray_file_neither_hides_nor_makes_a_gap(trip, stray):
    metres = [*range(5), *range(9, 14)]
    trip.fill([f"{n:06d}" for n in metres], metres).put(stray, 99, ["image"])
    assert (trip.run().placed, trip.spans) == (metres, [(104.5, 108.5)])


@pytest.mark.parametrize("period", [1, 2, 7])
def test_buffers_that_repeat_are_not_inspected(trip, period):
    for n in range(30):
        trip.put(n, n if n < 10 else 10 - period + n % period)
    assert (trip.run().placed, trip.spans) == ([*range(10)], [(109.5, 129.5)])


@pytest.mark.parametrize(
    "name",
    [
        lambda n: 1000 * EPOCH_S + 40 * n + n % 3,
        lambda n: f"{EPOCH_S + n / 25:.3f}",
        lambda n: (
            time.strftime("%Y%m%d_%H%M%S", time.gmtime(EPOCH_S + 59 + n // 10)) + f"_{n % 10}00"
        ),
        lambda n: f"{10 * n:04d}_cam1",
    ],
)
def test_frames_lost_among_time_stamps_are_counted(trip, name):
    metres = [*range(12), *range(22, 34)]
    trip.fill(map(name, metres), metres).run()
    assert (trip.placed, trip.spans) == (metres, [(111.5, 121.5)])
    assert trip.gaps[0].frames == 10


def test_a_car_that_brakes_keeps_its_count_and_a_sudden_silence_does_not(trip):
    braking_s = [0.5] * 6 + [0.6, 0.7, 1, 300, 1, 0.7, 0.6] + [0.5] * 6
    times_s = [EPOCH_S + sum([*braking_s, 60, 0.5, 0.5][:n]) for n in range(23)]
    trip.fill(round(1000 * x) for x in times_s).run()
    assert (trip.placed, trip.spans) == ([*range(20)], [(119.5, None)])


def test_a_car_that_stands_does_not_advance_by_the_counter(trip):
    trip.fill(range(12), [0, 1, 2, 3, 3, 3, 3, 4, 5, 6, 7, 8]).run()
    assert (trip.placed, "car stood" in trip.alarms) == ([0, 1, 2, 3], True)


def test_only_a_direct_neighbour_is_given_as_previous(trip):
    trip.fill([0, 1, 3, 4], [0, 1, 3, 4]).run()
    assert [json.loads(x["health"])["previous"] for x in trip.frames] == [None, "0", None, "3"]


@pytest.mark.parametrize("names", ["L_{} R_{}", "{}_left {}_right", "cam1_{} cam2_{}", "1_{} 2_{}"])
def test_two_cameras_in_one_folder_are_refused(trip, names):
    trip.fill(x.format(f"{n:04d}") for n in range(5) for x in names.split())
    with pytest.raises(DmcepError, match="two cameras"):
        trip.run()


def test_files_that_wait_when_the_service_stops_are_counted(trip):
    def stopping(frame, *more):
        if frame.name == "0":
            trip.fill(range(1, 40), range(1, 40))
            trip.stop.set()
        return detect(frame, *more)

    trip.fill([0]).run(follow=True, inspect=stopping)
    assert len(trip.frames) == 40
    assert set(trip.statuses) == {"inspected", "waiting"}


def test_a_followed_folder_may_be_made_again(trip):
    seen = threading.Semaphore(0)

    def counting(*job):
        outcome = detect(*job)
        if outcome.status == "inspected":
            seen.release()
        return outcome

    def camera():
        for numbers in range(5), range(5, 10):
            trip.fill(numbers, numbers)
            if not all(seen.acquire(timeout=30) for _ in numbers):
                break
            trip.empty()
        trip.stop.set()

    trip.fill([0])
    (writer := threading.Thread(target=camera)).start()
    trip.run(follow=True, inspect=counting)
    writer.join()
    assert (trip.placed, trip.gaps) == ([*range(10)], [])
