import json
from dataclasses import asdict, replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from dmcep import DmcepError
from dmcep.core.config import parse
from dmcep.tasks.bscan.echoes import read_echoes, read_rails
from dmcep.vision.instrument import PROBES, Instrument, Pane, load_instrument
from dmcep.workflows.drafting import draft_profile
from tests.bscan.screens import DARK, EXACT, HEIGHT, OPEN, SOFT, WINDOW, five_probes

MAPS = [five_probes([3, rail], WINDOW.width)[0] for rail in range(2)]


def named(tmp_path, image, colours, grid=None):
    """The drafted profile, once each colour has the name of the nearest of `colours`."""
    cv2.imwrite(str(tmp_path / "scan.png"), image)
    draft, text = draft_profile([tmp_path / "scan.png"], None, grid)
    for number, colour in enumerate(draft.probes.values(), 1):
        name = min(colours, key=lambda x: np.linalg.norm(np.subtract(colours[x], colour)))
        text = text.replace(f"colour{number}:", f"{name}:")
    (tmp_path / "mine.yaml").write_text(text)
    return load_instrument(tmp_path / "mine.yaml")


def without_specks(probes, speck_px=1):
    _, patches, stats, _ = cv2.connectedComponentsWithStats(probes)
    return probes * (stats[patches, cv2.CC_STAT_AREA] > speck_px)


def as_map(echoes, height=HEIGHT):
    probes = np.zeros((height, echoes.width), np.uint8)
    probes[echoes.y, echoes.x] = echoes.probe + 1
    return probes


def drawn_and_read(tmp_path, screen, maps=MAPS):
    """Each pixel's probe in the whole picture: as it was drawn, and as the draft reads it."""
    image = screen.draw(maps)
    instrument = named(tmp_path, image, screen.colours)
    assert (sorted(instrument.probes), instrument.rails) == (list("EFGHI"), ("left", "right"))
    drawn = np.zeros(replace(screen, scale=1).draw(maps).shape[:2], np.uint8)
    for (x, y), probes in zip(screen.corners, maps, strict=True):
        drawn[y : y + HEIGHT, x : x + screen.width] = probes
    read = np.zeros(image.shape[:2], np.uint8)
    for pane, echoes in zip(instrument.panes, read_rails(image, instrument), strict=True):
        read[echoes.y + pane.y, echoes.x + pane.x] = echoes.probe + 1
    return drawn, read, instrument


@pytest.mark.parametrize("name", EXACT)
def test_two_panes_with_five_probes_are_read_exactly_from_their_draft(tmp_path, name):
    screen, maps = EXACT[name], [each.copy() for each in MAPS]
    for probes in maps if screen.label else ():  # The label and a white line hide what is there.
        probes[284:308, :110] = probes[list(screen.rows)] = 0
    drawn, read, instrument = drawn_and_read(tmp_path, screen, maps)
    assert [(pane.x, pane.y) for pane in instrument.panes] == screen.corners
    assert np.abs(np.subtract(instrument.line_rows, (110, 270, 332))).max() <= 2
    np.testing.assert_array_equal(read, without_specks(drawn))
    x, y = screen.corners[1]
    assert read[y + 227, x + 100 : x + 300 : 40].tolist() == [5, 6, 7, 8, 9]  # Of two pixels each.


@pytest.mark.parametrize("name", OPEN)
def test_panes_without_a_border_are_found_between_their_heading_and_ruler(tmp_path, name):
    drawn, read, _ = drawn_and_read(tmp_path, OPEN[name])
    assert (read == drawn)[without_specks(drawn) > 0].mean() > 0.98
    assert (read == drawn)[read > 0].all()


@pytest.mark.parametrize("name", SOFT)
def test_the_strokes_of_jpeg_and_scaled_pictures_get_their_probes(tmp_path, name):
    drawn, read, _ = drawn_and_read(tmp_path, SOFT[name])
    strokes = cv2.resize(
        without_specks(drawn, 11), read.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
    )
    for probe in range(5, 10):
        assert (read == probe)[strokes == probe].mean() > 0.7
    near = cv2.dilate(cv2.resize(drawn, read.shape[::-1]), np.ones((3, 3), np.uint8))
    assert (near > 0)[read > 0].mean() > 0.98


def test_panes_that_nothing_parts_can_be_stated(tmp_path):
    image = replace(WINDOW, gutter=0, margin=0).draw(MAPS)
    rails = read_rails(image, named(tmp_path, image, DARK, grid=(2, 1)))
    for echoes, probes in zip(rails, MAPS, strict=True):
        np.testing.assert_array_equal(as_map(echoes), without_specks(probes))


def test_probe_groups_are_laid_over_each_other(tmp_path):
    whole = without_specks(MAPS[0], 11)
    groups = [whole * (whole < 7), whole * (whole >= 7)]
    image = replace(WINDOW, stacked=True).draw(groups)
    read = as_map(read_echoes(image, named(tmp_path, image, DARK)))
    np.testing.assert_array_equal(read, np.maximum(*map(without_specks, groups)))


def test_a_pane_may_show_some_rows_in_colours_of_its_own(instrument):
    image = np.full((200, 100, 3), 255, np.uint8)
    image[10, 20:25] = image[150, 30:35] = 0
    panes = Pane(0, 0, 100, height=100), Pane(0, 100, 100, "", 100, 120, {"G": (0, 0, 0)})
    own = replace(instrument, line_colour=None, picture=(100, 200), panes=panes)
    assert parse(Instrument, json.loads(json.dumps(asdict(own))), Path()) == own  # As in a bundle.
    echoes = read_echoes(image, own)
    assert {*zip(echoes.y, [PROBES[x] for x in echoes.probe], strict=True)} == {
        (10, "E"),
        (170, "G"),
    }


def test_only_stacked_panes_grow_with_the_picture(tmp_path):
    stacked = replace(WINDOW, stacked=True)
    longer = [np.hstack([each, each]) for each in MAPS]
    instrument = named(tmp_path, stacked.draw(MAPS), DARK)
    echoes = read_rails(replace(stacked, width=1320).draw(longer), instrument)[1]
    np.testing.assert_array_equal(as_map(echoes), without_specks(longer[1]))
    with pytest.raises(DmcepError, match="pixels wide"):
        read_rails(WINDOW.draw(MAPS)[:, :-9], named(tmp_path, WINDOW.draw(MAPS), DARK))


def test_two_pixels_of_a_probe_that_the_profile_lacks_are_an_error(tmp_path):
    image = WINDOW.draw(MAPS)
    instrument = named(tmp_path, image, DARK)
    image[100, 100:102] = 0, 0, 255
    with pytest.raises(DmcepError, match=r"\[255, 0, 0\], which no probe has"):
        read_rails(image, instrument)


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("colour", [(90, 90, 90), (255, 200, 0)])
def test_a_line_colour_that_is_not_in_the_picture_is_an_error(instrument, render, colour, lossy):
    image = render(0).image
    image = cv2.imdecode(cv2.imencode(".jpg", image)[1], 1) if lossy else image
    with pytest.raises(DmcepError, match="in row 110, not the `line_colour`"):
        read_echoes(image, replace(instrument, line_colour=colour))


def test_the_command_drafts_and_draws_and_keeps_an_edited_profile(cli, tmp_path):
    cv2.imwrite(str(scan := tmp_path / "scan.png"), image := WINDOW.draw(MAPS))
    command, profile = ("instrument", scan, "--out", tmp_path), tmp_path / "instrument.yaml"
    assert cli(*command, "--mm-per-px", 3)[0] == 0
    with pytest.raises(DmcepError, match=r"called `colour1`. Give it its probe's letter"):
        load_instrument(profile)
    drawing = cv2.imread(str(tmp_path / "scan-read.png"))
    np.testing.assert_array_equal(drawing[: len(image)], image)
    assert drawing[len(image) + 8 + 40 + 227, 140].tolist() == [0, 255, 255]
    text = profile.read_text()
    for number, name in enumerate("IEFGH", 1):
        text = text.replace(f"colour{number}:", f"{name}:")
    profile.write_text(text)
    assert load_instrument(profile).mm_per_px == 3
    assert cli(*command, "--instrument", profile)[0] == 0
    assert (cli(*command)[0], profile.read_text()) == (2, text)


def test_a_shaded_head_zone_and_a_letter_in_the_corner_are_no_echoes(tmp_path):
    maps = [each.copy() for each in MAPS]
    for probes in maps:
        probes[:25, :25] = 0
    image = WINDOW.draw(maps)
    for (x, y), letter in zip(WINDOW.corners, "LR", strict=True):
        head = image[y : y + 110, x : x + WINDOW.width]
        head[(head == 0).all(2)] = 50, 30, 30
        cv2.putText(image, letter, (x + 5, y + 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))
    for echoes, probes in zip(read_rails(image, named(tmp_path, image, DARK)), maps, strict=True):
        np.testing.assert_array_equal(as_map(echoes), without_specks(probes))


def test_a_picture_that_is_no_bscan_gets_no_draft(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    for image, message in (noise, "no plain background"), (noise * 0, "No echo"):
        with pytest.raises(DmcepError, match=message):
            named(tmp_path, image, DARK)
