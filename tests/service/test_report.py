import csv
import json
import shutil
import sqlite3

import pytest

from dmcep.service.store import FILE
from dmcep.service.summary import summarize

HOSTILE = '=1+"</script><b>钉'


@pytest.fixture
def run(unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    with sqlite3.connect(folder / FILE) as db:
        renamed = HOSTILE, summarize(unbroken).to_json()["findings"][0]["name"]
        db.execute("UPDATE sightings SET name = ? WHERE name = ?", renamed)
    return folder


def test_the_page_filters_by_class_and_shows_three_pictures(cli, run, browse, tmp_path):
    assert cli("report", run)[0] == 0
    found = summarize(run).to_json()["findings"]
    page = browse(shutil.move(run / "report.html", tmp_path))
    assert page.locator("figure").count() == len(found)
    page.select_option("#filter", HOSTILE)
    captions = page.locator("figcaption").all_inner_texts()
    assert len(captions) == sum(each["name"] == HOSTILE for each in found) < len(found)
    assert captions[0].startswith(f"{HOSTILE}, {found[0]['chainage_m']:.2f} m")
    page.wait_for_function("[...document.images].every(each => each.naturalWidth > 0)")
    assert (page.locator("img").count(), page.locator("b").count()) == (3 * len(captions), 0)


def test_csv_and_json(cli, run, tmp_path):
    table, figures = tmp_path / "found.csv", tmp_path / "found.json"
    for _ in range(2):
        assert cli("report", run, "--csv", table, "--json", figures)[0] == 0
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    content = json.loads(figures.read_text())
    assert (content["frames"]["inspected"], content["frames"]["missed"]) == (24, 0)
    assert [float(x["chainage_m"]) for x in rows] == [x["chainage_m"] for x in content["findings"]]
    assert rows[0]["class"] == f"'{HOSTILE}"
    table.write_text("frame,chainage_m\n")
    assert cli("report", run, "--csv", table)[0] == 2


def test_a_wrong_start_can_be_corrected_afterwards(cli, run, line, tmp_path):
    (config := tmp_path / "c.yaml").write_text(
        (line / "run.yaml").read_text().replace("12000", "500")
    )
    cli("report", run, "--config", config, "--json", tmp_path / "r.json")
    moved = json.loads((tmp_path / "r.json").read_text())["findings"][0]["chainage_m"]
    assert moved == pytest.approx(summarize(run).to_json()["findings"][0]["chainage_m"] - 11_500)


def test_a_model_update_self_tests_first_and_can_go_back(
    cli, lean_fp32_bundle, lean_bundle, tmp_path
):
    models, broken = tmp_path / "models", shutil.copytree(lean_bundle, tmp_path / "broken")
    manifest = json.loads((broken / "manifest.json").read_text())
    for graph in manifest["graphs"].values():
        for expected in graph["expected"], *graph["expected_on"].values():
            expected[0][0]["box"] = [0, 0, 9, 9]
    (broken / "manifest.json").write_text(json.dumps(manifest))
    for argument, status, current in (
        (lean_fp32_bundle, 0, lean_fp32_bundle),
        ("--back", 2, lean_fp32_bundle),
        (broken, 2, lean_fp32_bundle),
        (lean_bundle, 0, lean_bundle),
        (lean_bundle, 0, lean_bundle),
        ("--back", 0, lean_fp32_bundle),
    ):
        assert cli("switch", argument, "--models", models)[0] == status
        assert (models / "current/cpu.onnx").read_bytes() == (current / "cpu.onnx").read_bytes()
