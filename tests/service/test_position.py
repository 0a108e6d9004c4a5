import numpy as np
import pytest

from dmcep import DmcepError
from dmcep.service.findings import Sightings, findings
from dmcep.service.position import place_frames
from dmcep.service.position_log import read_position_log
from dmcep.service.settings import PositionSettings

NAN = float("nan")


def places(names, settings, kind=None, log=(), times=None):
    times = np.array(times or [NAN] * len(names), float)
    return place_frames(names, times, settings, kind, np.array(log, float), times * NAN)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["f8", "f9", "f10", "f13"], [100, 98, 96, 90]),
        (["1700000000033", "1700000000066", "1700000000100"], [100, 98, 96]),
        (["a_1", "b_1", "b_7"], [100, 98, 96]),
        (["500", "501", "502", "0", "1"], [100, 98, 96, NAN, NAN]),
    ],
)
def test_a_counter_places_frames_and_other_names_go_by_order(names, expected):
    chainage_m = places(names, PositionSettings(100, "decreasing", 2)).chainage_m
    np.testing.assert_array_equal(chainage_m, expected)


@pytest.mark.parametrize(
    "text",
    [
        "frame,chainage_m\n0,100.5\n10,90.5\n",
        "\ufeffLine 4 survey\r\n Frame ;Chainage (m)\r\n0;100,5\r\n\r\n10;90,5\r\n10;90,5\r\n",
        'note\tFRAME\tchainage_m\n"a, b"\t0\t100.5\n\t10.0\t90.5',
    ],
)
def test_logs_as_people_save_them(tmp_path, text):
    (path := tmp_path / "log.csv").write_bytes(text.encode())
    assert read_position_log(path) == ("frame chainage_m", [(0, 100.5), (10, 90.5)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,km\n0,1", "no header"),
        ("frame,chainage_m\n0,100,5", "line 2"),
        ("frame,chainage_m\n5,1\n4,2", "line 3.*does not rise"),
        ("frame;chainage_m\n0;1.200,5", "line 2"),
    ],
)
def test_an_unclear_log_is_refused(tmp_path, text, message):
    (path := tmp_path / "log.csv").write_text(text)
    with pytest.raises(DmcepError, match=message):
        read_position_log(path)


def test_gnss_gives_distance_and_standing_still_adds_none(tmp_path):
    wandering = "".join(f"{n},{60 + n % 2 * 5e-6},10\n" for n in range(100))
    (path := tmp_path / "log.csv").write_text(
        f"time,latitude,longitude\n{wandering}1970-01-01T00:01:40Z,60,10.001"
    )
    kind, log = read_position_log(path)
    assert log[-1] == (100, pytest.approx(55.6, abs=0.1))  # 111.2 m x cos 60
    settings = PositionSettings(1000, log="x", frame_length_m=1)
    chainage_m = places(["a", "b", "c"], settings, kind, log, [0, 100, 101]).chainage_m
    np.testing.assert_allclose(chainage_m, [1000, 1055.6, NAN], atol=0.1)


def test_a_falling_log_turns_the_frames_round_and_a_tunnel_is_not_guessed():
    log = [(0, 50), (1, 49), (2, 48), (3, 47), (40, 10)]
    settings = PositionSettings(log="x", frame_length_m=1)
    found = places(["1", "2", "20", "40"], settings, "frame chainage_m", log)
    assert set(found.length_m) == {-1}
    np.testing.assert_array_equal(found.chainage_m, [49, 48, NAN, 10])


@pytest.mark.parametrize(
    ("names", "settings", "kind", "why"),
    [
        (["500", "0"], PositionSettings(metres_per_frame=1), None, "began again"),
        (["500", "0"], PositionSettings(log="x", frame_length_m=1), "frame chainage_m", "again"),
        (["500", "700"], PositionSettings(log="x", frame_length_m=1), "frame chainage_m", "cover"),
        (["500", "501"], PositionSettings(log="x", frame_length_m=1), None, "cover"),
    ],
)
def test_a_frame_with_no_chainage_has_its_true_cause(names, settings, kind, why):
    found = places(names, settings, kind, [(0, 0), (600, 600)])
    assert np.isnan(found.chainage_m[-1])
    assert why in found.why_unplaced


def test_only_the_same_object_is_joined():
    settings = PositionSettings(10, metres_per_frame=1, frame_length_m=2, ahead="left")
    rows = [
        (0, "nut", 0.9, [0.0, 0.2, 0.08, 0.3]),  # Cut by the edge, so the next one places it.
        (1, "nut", 0.8, [0.48, 0.2, 0.58, 0.3]),
        (1, "nut", 0.8, [0.48, 0.7, 0.58, 0.8]),  # On the other side of the rail.
        (1, "rag", 0.8, [0.48, 0.2, 0.58, 0.3]),
    ]
    frames, names, scores, boxes = map(np.array, zip(*rows, strict=True))
    found = findings(Sightings(frames, names, scores, boxes), places(["0", "1"], settings), "left")
    assert sorted(found) == [(row, pytest.approx(10.94), 2 if row == 1 else 1) for row in (1, 2, 3)]
