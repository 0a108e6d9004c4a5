import functools
import operator
from datetime import datetime, timezone

import numpy as np
import pytest

from dmcep import DmcepError
from dmcep.service.position.logs.loading import load_position_log

T0 = 1_799_193_580  # 2027-01-05 23:59:40 UTC, so that the logs cross midnight.
EAST_M, NORTH_M = 74_625.4, 111_190.3  # One degree at 48 N, from tables of WGS 84.
SECONDS = np.arange(60.0)


@pytest.fixture
def read(tmp_path):
    def reading(text, growing=False):
        (path := tmp_path / "log").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_position_log(path, growing)

    return reading


def table(header, *columns):
    return "".join(
        f"{','.join(map(str, row))}\n" for row in [[header], *zip(*columns, strict=True)]
    )


def degrees(places_m):
    places_m = np.asarray(places_m, complex)
    return (48 + places_m.imag / NORTH_M).round(9), (11 + places_m.real / EAST_M).round(9)


def gnss(places_m, seconds=SECONDS):
    return table("time_s,lat,lon", T0 + seconds, *degrees(places_m))


def odometer(metres, seconds=SECONDS, header="time_s,distance_m"):
    return table(header, T0 + seconds, np.round(metres, 3))


def at(log, seconds=SECONDS):
    return np.interp(T0 + seconds, *log.rows.T, left=np.nan, right=np.nan)


def utc(second, form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(T0 + second, timezone.utc).strftime(form)


def minutes(angle):
    return f"{int(angle) * 100 + angle % 1 * 60:012.7f}"


def sentence(body):
    return f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\r\n"


def rmc(s, a, b, status="A"):
    place = f"{minutes(a)},N,{minutes(b)},E"
    return sentence(f"GNRMC,{utc(s, '%H%M%S.00')},{status},{place},1.5,90,{utc(s, '%d%m%y')},,,A,V")


def gga(s, a, b, quality=1):
    place = f"{minutes(a)},N,{minutes(b)},E"
    return sentence(f"GPGGA,{utc(s, '%H%M%S.00')},{place},{quality},08,0.9,545.4,M,46.9,M,,")


def point(s, a, b, more=""):
    return f'<trkpt lat="{a}" lon="{b}"><time>{utc(s)}</time>{more}</trkpt>\n'


GPX = '<?xml version="1.0"?><gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>'
FORMS = {
    "epoch ms": ("timestamp,lat,lng\n", lambda s, a, b: f"{(T0 + s) * 1000},{a},{b}\n"),
    "epoch ns": ("t lon lat\n", lambda s, a, b: f"{(T0 + s) * 10**9} {b}  {a}\n"),
    "GPSLogger": (
        "time,lat,lon,elevation,accuracy,speed,satellites,provider,timestamp_ms,distance\n",
        lambda s, a, b: f"{utc(s)[:-1]}.000Z,{a},{b},561.6,4.0,,0,gps,{(T0 + s) * 1000},0\n",
    ),
    "zone": (
        "Time,Latitude (deg),Longitude (deg)\n",
        lambda s, a, b: f"{utc(s + 5400)[:-1]}.0+0130,{a},{b}\n",
    ),
    "spreadsheet": (
        "Trip 4\nDate;UTC Time;GPS Lat;GPS Long\n",
        lambda s, a, b: utc(s, "%d.%m.%Y;%H:%M:%S;") + f"{a};{b}\r\n".replace(".", ","),
    ),
    "month": ("t,lat,lon\n", lambda s, a, b: f"{utc(s, '%d Jan %Y %I:%M:%S %p')},{a},{b}\n"),
    "ddmm": ("time,lat,lon\n", lambda s, a, b: f"{T0 + s},{minutes(a)},{minutes(b)}\n"),
    "letters": ("time,lat,lon\n", lambda s, a, b: f"{T0 + s},{a}°S,11° {(b - 11) * 60:.7f}' W\n"),
    "RMC": ("7,N,0113\xb5b\x01", rmc),
    "GGA and RMC": ("", lambda *fix: gga(*fix) + sentence("GPGSV,1,1,00") + rmc(*fix)),
    "GGA and one ZDA": (sentence("GPZDA,235939.00,05,01,2027,00,00"), gga),
    "GPX": (GPX, lambda *fix: point(*fix, "<extensions><x:speed>1</x:speed></extensions>")),
}
TRACK = list(zip(range(60), *degrees(0.8 * SECONDS), strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_gnss_log_gives_the_same_distances(read, form):
    head, line = FORMS[form]
    log = read(head + "".join(line(*fix) for fix in TRACK))
    assert (log.kind, log.set_aside, log.doubts) == ("time distance_m", {}, [])
    np.testing.assert_allclose(log.rows, np.c_[T0 + SECONDS, 0.8 * SECONDS], atol=0.01, rtol=0)


@pytest.mark.parametrize("form", ["spreadsheet", "letters", "GGA and RMC", "GPX"])
def test_a_growing_log_is_right_wherever_it_is_cut(read, form):
    head, line = FORMS[form]
    whole = (head + "".join(line(*fix) for fix in TRACK[:3])).encode()
    for end in [*range(0, len(whole), 1 + len(whole) // 100), len(whole)]:
        keys, metres = read(whole[:end], growing=True).rows.T
        np.testing.assert_allclose(metres, 0.8 * (keys - T0), atol=0.01)
    assert len(keys) == 3


@pytest.mark.parametrize(
    "text",
    [
        "frame,chainage_m\n0,1100.5\n10,1090.5\n",
        "\ufeffLine 4\r\n Frame ;Chainage (m)\r\n0;1100,5\r\n\r\n10;1090,5\r\n10;1090,5\r\n",
        'note\tFRAME\tchainage_m\n"a,\nb"\t0\t1100.5\n\t10.0\t1090.5',
        "frame;chainage_m\n0;1.100,5\nframe;chainage_m\n10;1 090,5\n",
        'frameNo,chainage_m\r0,"1,100.5"\r10,1+090.5\r',
        "frame,chainage_m\n\uff10,\uff11100\uff0e5\n10,1090.5\nTotal,2191\n",
        "frame,chainage_km\n0,1.1005\n10,1.0905\n",
    ],
)
def test_logs_as_people_save_them(read, text):
    log = read(text)
    assert log.kind == "frame chainage_m"
    np.testing.assert_allclose(log.rows, [(0, 1100.5), (10, 1090.5)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,km\n0,1", "no header"),
        ("frame,chainage_m\n0,100,5", "line 2.*more cells"),
        ('frame,chainage_m\n0,"1,200"', "line 2.*decimals or thousands"),
        ("frame,chainage_m\n5,1\n4,2", "does not rise"),
        ("time,distance_m\n01/02/2027 10:00:00,1", "line 2.*year first"),
        ("frame;chainage_m\n0;1.200", "line 2.*decimals or thousands"),
        ("time,distance_m\n46392.58681,1\n46392.58682,2", "count of days"),
        ("time,distance_m\n1.79914E+12,1", "rounded"),
        ("time,lat,lon\n1,139.7,35.6", "line 2.*swapped"),
        ("time,lat,lon\n1,481234567,111234567", "neither degrees"),
        ("frame,chainage_m,note\n0,1,Brücke".encode("cp1252"), "line 2.*not UTF-8"),
        ("frame,chainage_m\n0,1".encode("utf-16"), "not UTF-8"),
        ("frame,chainage_m\n0,1".encode("utf-16-le"), "not UTF-8"),
        (gga(*TRACK[0]), "no date"),
        (GPX + '<trkpt lat="48" lon="11"/></trkseg></trk></gpx>', "<time>"),
    ],
)
def test_an_unclear_log_is_refused_with_its_cause(read, text, message):
    with pytest.raises(DmcepError, match=message):
        read(text)


@pytest.mark.parametrize("rows", [[0], [20], [20, 21, 22, 40], [59]])
@pytest.mark.parametrize(
    ("form", "bad", "cause"),
    [
        ("ddmm", lambda s: f"{T0 + s},0,0\n", "no fix"),
        ("epoch ms", lambda s: f"{(T0 + s) * 1000},,\n", "empty"),
        ("epoch ms", lambda s: f"{(T0 + s) * 1000},48,0\n", "jump"),
        ("GPSLogger", lambda s: f"{utc(s)},48,11,,900,,0,network\n", "poor fix"),
        ("RMC", lambda s: rmc(s, 48, 11, "V"), "no fix"),
        ("GGA and RMC", lambda s: gga(s, 48, 11, 6) + rmc(s, 48, 11), "no fix"),
        ("GPX", lambda s: point(s, 48, 11, "<fix>none</fix>"), "no fix"),
    ],
)
def test_rows_without_a_fix_are_counted_and_move_nothing(read, rows, form, bad, cause):
    head, line = FORMS[form]
    log = read(head + "".join(bad(x[0]) if x[0] in rows else line(*x) for x in TRACK))
    assert (log.set_aside, log.doubts) == ({cause: len(rows)}, [])
    np.testing.assert_allclose(at(log) - at(log)[0], 0.8 * SECONDS, atol=0.02)


def test_damaged_lines_are_counted(read):
    lines = [rmc(*fix) for fix in TRACK]
    lines[9], lines[30] = lines[9].replace("4800", "4801"), lines[30][:38]
    assert read("".join(lines)).set_aside == {"unreadable": 2}
    log = read(odometer(SECONDS).replace(",30.0\n", ",3\0\0\0"))
    assert log.set_aside == {"unreadable": 1}
    np.testing.assert_allclose(at(log), SECONDS)


@pytest.mark.parametrize("speed", [0, 0.8, 25])
@pytest.mark.parametrize("offset_m", [30j, 30, -20 + 9j, 5e5])
@pytest.mark.parametrize("rows", [[20], [20, 22, 24], range(20, 23), range(20, 45), [0], [59]])
def test_fixes_that_jump_away_and_back_are_dropped(read, speed, offset_m, rows):
    log = read(gnss(speed * SECONDS + offset_m * np.isin(SECONDS, rows)))
    assert log.set_aside["jump"] >= len(rows)
    np.testing.assert_allclose(at(log) - at(log)[0], speed * SECONDS, atol=0.05)


def test_a_lasting_jump_is_bridged_across_the_track_but_not_along_it(read):
    aside = read(gnss(0.8 * SECONDS + 30j * (SECONDS >= 20)))
    np.testing.assert_allclose(at(aside), 0.8 * SECONDS, atol=0.05)
    ahead = read(gnss(0.8 * SECONDS + 30 * (SECONDS >= 20)))
    np.testing.assert_allclose(at(ahead), np.where(SECONDS < 20, 0.8 * SECONDS, np.nan), atol=0.05)
    assert "jump by 30 m at 2027-01-06 00:00:00" in ahead.doubts[0]


@pytest.mark.parametrize("write", [gnss, odometer])
@pytest.mark.parametrize("speed", [0.8, 25])
def test_a_reading_held_while_the_car_went_on_is_dropped(read, write, speed):
    log = read(write(speed * np.where((SECONDS > 20) & (SECONDS < 30), 20, SECONDS)))
    assert log.set_aside == {"frozen": 9}
    np.testing.assert_allclose(at(log), speed * SECONDS, atol=0.05)


@pytest.mark.parametrize("write", [gnss, odometer])
def test_a_logger_faster_than_its_sensor_gives_no_staircase(read, write):
    seconds = np.arange(301) / 10
    log = read(write(20 * np.floor(seconds), seconds))
    np.testing.assert_allclose(at(log, seconds), 20 * seconds, atol=0.05)


@pytest.mark.parametrize("rate_hz", [1, 10])
@pytest.mark.parametrize(("noise_m", "memory_s"), [(0.5, 0), (2, 0), (1.5, 60)])
def test_a_stop_adds_no_distance_and_creeping_is_measured(read, rate_hz, noise_m, memory_s):
    seconds = np.arange(900 * rate_hz) / rate_hz
    true_m = 0.8 * (seconds.clip(max=150) + (seconds - 750).clip(0))
    noise = np.random.default_rng(0).normal(0, noise_m, (len(seconds), 2)) @ [1, 1j]
    kept = np.exp(-1 / rate_hz / memory_s) if memory_s else 0
    for row in range(1, len(noise)):
        noise[row] = kept * noise[row - 1] + np.sqrt(1 - kept**2) * noise[row]
    log = read(gnss(true_m + noise - noise[0] * (seconds == 0), seconds))
    metres = at(log, seconds)
    assert not log.doubts
    assert abs(metres - true_m).max() < 4 * noise_m
    assert abs(np.median((metres - true_m)[seconds > 750])) < 1.5 * noise_m
    assert np.ptp(metres[(seconds > 170) & (seconds < 730)]) < noise_m


def test_clean_fixes_beside_a_noisy_stop_stay_exact(read):
    seconds = np.arange(640.0)
    true_m = 0.8 * (seconds.clip(max=19) + (seconds - 619).clip(0))
    standing = (seconds > 19) & (seconds < 620)
    noise = np.random.default_rng(1).normal(0, 0.5, (640, 2)) @ [1, 1j]
    metres = at(read(gnss(true_m + noise * standing, seconds)), seconds)
    np.testing.assert_allclose(metres[~standing], true_m[~standing], atol=0.25)


@pytest.mark.parametrize("step_s", [0.1, 1, 5])
def test_braking_and_reversing_on_a_curve_are_followed(read, step_s):
    seconds = np.arange(0, 200, step_s)
    true_m = 600 * np.sin(seconds / 30) + 5 * seconds
    for text in gnss(500 * np.exp(1j * true_m / 500), seconds), odometer(true_m, seconds):
        log = read(text)
        assert (log.set_aside, log.doubts) == ({}, [])
        np.testing.assert_allclose(at(log, seconds), true_m, atol=0.5)


@pytest.mark.parametrize(("radius_m", "known"), [(2000, True), (400, False)])
def test_a_tunnel_is_measured_along_its_curve_unless_that_is_too_sharp(read, radius_m, known):
    seconds = np.r_[0:30, 70:100].astype(float)
    log = read(gnss(radius_m * np.exp(1j * (20 * seconds / radius_m + 1.2)), seconds))
    expected_m = np.where((seconds < 30) | known, 20 * seconds, np.nan)
    np.testing.assert_allclose(log.rows[:, 1], expected_m, atol=0.7)
    assert bool(log.doubts) != known


def test_no_place_is_guessed_where_the_speed_changed_unseen(read):
    cells = np.where((SECONDS > 20) & (SECONDS < 29), "", 10 * SECONDS.clip(max=24))
    log = read(table("time_s,distance_m", T0 + SECONDS, cells))
    assert np.isnan(at(log)).tolist() == (cells == "").tolist()
    assert "no usable reading" in log.doubts[0]


@pytest.mark.parametrize(
    "shown",
    [
        lambda true_m: np.where(SECONDS < 20, true_m, true_m - true_m[20]),
        lambda true_m: (true_m + 65_520 - 5000) % 65_536,
        lambda true_m: (true_m + 32_750 - 5000 + 32_768) % 65_536 - 32_768,
        lambda true_m: true_m % (20 * (true_m[1] - true_m[0]) + 1.7),
        lambda true_m: np.where(SECONDS == 20, 0, true_m),
        lambda true_m: np.where((SECONDS > 20) & (SECONDS < 30), 0, true_m),
        lambda true_m: true_m + 40 * (SECONDS == 20),
    ],
)
@pytest.mark.parametrize("header", ["time_s,distance_m", "frame,distance_m"])
@pytest.mark.parametrize("speed", [0.8, 12])
def test_an_odometer_is_carried_over_a_reset_a_wrap_and_a_glitch(read, shown, header, speed):
    log = read(odometer(shown(5000 + speed * SECONDS), header=header))
    np.testing.assert_allclose(at(log) - at(log)[0], speed * SECONDS, atol=0.01)
    assert not log.doubts


@pytest.mark.parametrize(
    ("header", "silence_s", "jump_m"),
    [
        ("time_s,distance_m", 90, -5016),
        ("time_s,distance_m", 0, 70),
        ("frame,chainage_m", 0, -5016),
    ],
)
def test_after_a_jump_of_unknown_length_there_is_no_place(read, header, silence_s, jump_m):
    later, true_m = SECONDS >= 20, 5000 + 0.8 * SECONDS
    log = read(odometer(true_m + jump_m * later, SECONDS + silence_s * later, header))
    np.testing.assert_allclose(log.rows[:, 1], np.where(later, np.nan, true_m))
    assert "odometer jumps from 5015.2" in log.doubts[0]


@pytest.mark.parametrize("error_s", [-10.5, -10, -1e9, 1e6])
@pytest.mark.parametrize("rows", [[20], [20, 21, 22, 23]])
def test_rows_with_a_wrong_time_are_dropped(read, error_s, rows):
    log = read(odometer(SECONDS, SECONDS + error_s * np.isin(SECONDS, rows)))
    assert (log.set_aside, log.doubts) == ({"out of order": len(rows)}, [])
    np.testing.assert_allclose(at(log), SECONDS)


@pytest.mark.parametrize(("back_s", "sure"), [(5, 25), (10.5, 20), (3600, 30)])
def test_a_clock_set_back_ends_the_places(read, back_s, sure):
    log = read(odometer(SECONDS, SECONDS - back_s * (SECONDS >= 30)))
    np.testing.assert_allclose(at(log), np.where(sure > SECONDS, SECONDS, np.nan))
    assert "clock goes back" in log.doubts[0]


def test_a_log_with_the_newest_row_first_or_with_rows_written_twice_is_read(read):
    for order in SECONDS[::-1], np.r_[0:30, 10:60].astype(float):
        np.testing.assert_allclose(at(read(odometer(order, order))), SECONDS)


def test_frame_numbers_count_on_over_a_wrap_and_end_at_a_restart(read):
    wrapped = read(table("frame,chainage_m", (65_516 + SECONDS) % 65_536, SECONDS))
    np.testing.assert_array_equal(wrapped.rows, np.c_[65_516 + SECONDS, SECONDS])
    restarted = read(table("frame,chainage_m", SECONDS % 25, SECONDS))
    np.testing.assert_array_equal(restarted.rows, np.c_[SECONDS, SECONDS][:25])
    assert "from frame 24 to frame 0" in restarted.doubts[0]


def test_a_long_log_that_is_corrected_is_read_anew(read):
    seconds = np.arange(9000.0)
    text = odometer(seconds, seconds)
    assert len(read(text).rows) == 9000
    log = read(text.replace(",10.0\n", ",10.2\n").replace(",8000.0\n", ",8o\n") + "1,2x\n")
    assert log.rows[10, 1] == 10.2
    assert "line 8002" in log.doubts[0]


def test_frame_numbers_in_thousands(read):
    assert read("frame;chainage_m\n995;1\n1.000;2\n1.005;3").rows[:, 0].tolist() == [
        995,
        1000,
        1005,
    ]


def test_an_hour_of_poor_fixes_loses_only_the_wild_ones(read):
    rng, seconds = np.random.default_rng(0), np.arange(3600.0)
    true_m = np.cumsum((12 + 18 * np.sin(seconds / 60)).clip(0)) - 12
    noise_m = rng.normal(0, 3, (3600, 2)) @ [1, 1j] + 80j * (seconds % 500 == 250)
    log = read(gnss(true_m + noise_m, seconds))
    assert 7 <= log.set_aside["jump"] < 30
    assert np.nanmax(abs(at(log, seconds) - true_m)) < 30  # Of 45 km.
    assert np.isnan(at(log, seconds)).mean() < 0.01


def test_a_line_whose_name_begins_like_a_sum_is_read_and_a_sum_is_not(read):
    rows = "Summit,0,1100.5\nSumter,10,1090.5\nSumme,20,1080.5\nTotals:,30,1070.5\n"
    np.testing.assert_allclose(
        read(f"line,frame,chainage_m\n{rows}").rows, [(0, 1100.5), (10, 1090.5)]
    )
