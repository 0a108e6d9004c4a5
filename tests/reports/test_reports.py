import json
import shutil

import pytest

from dmcep.reports.plots import Contender, frontier
from dmcep.workflows.bench import bench


@pytest.fixture(scope="module")
def figures(lean_bundle, dataset, tmp_path_factory):
    """The second model never reports `strip_miss`."""
    deaf = shutil.copytree(lean_bundle, tmp_path_factory.mktemp("bundles") / "<b>deaf")
    manifest = json.loads((deaf / "manifest.json").read_text())
    for graph in manifest["graphs"].values():
        graph["thresholds"][2] = 1
    (deaf / "manifest.json").write_text(json.dumps(manifest))
    result = bench([lean_bundle, deaf], dataset, seconds=0.01, batches=(1, 3), metres_per_frame=0.5)
    return result.to_json()


def test_the_missed_objects_and_confusions_agree_with_recall(figures):
    first, deaf = figures["models"]
    scores = first["classes"]["strip_miss"]
    lost = round(scores["recall"] * scores["objects"])
    assert lost
    assert [x["name"] for x in deaf["against_first"]["missed"]] == ["strip_miss"] * lost
    for index, each in enumerate(first["classes"].values()):
        assert sum(first["confusion"][index]) == each["objects"]
        assert first["confusion"][index][index] == round((each["recall"] or 0) * each["objects"])
    assert sum(first["pr_curves"]["strip_miss"]) / 101 == pytest.approx(scores["map50"], abs=1e-3)


def test_a_model_that_loses_a_class_is_called_worse(figures):
    against = figures["models"][1]["against_first"]
    failed = [each["name"] for each in against["checks"] if each["status"] == "failed"]
    assert (against["worse"], failed) == (True, ["recall of strip_miss", "mean recall"])


def test_every_figure_is_there(figures):
    for model in figures["models"]:
        assert model["top_speed_kmh"] == pytest.approx(1.8 * model["from_files_fps"])
        assert list(model["batch_fps"]) == ["1", "3"]
        assert min(model["start_up_s"], model["peak_memory_mb"]) > 0
        assert model["profile"]["modules_ms"]["backbones"] > 0
        assert len(model["profile"]["float_though_int8"]) < 5


def test_two_devices_merge_into_one_page(cli, figures, browse, tmp_path):
    files, out = [tmp_path / "a.json", tmp_path / "b.json"], tmp_path / "both.html"
    files[0].write_text(json.dumps(figures))
    files[1].write_text(json.dumps(figures | {"hardware": "Orin"}))
    assert cli("merge", *files, "--out", out)[0] == 0
    page = browse(out)
    chart = page.locator("svg").first
    assert (chart.locator("circle").count(), "Orin" in chart.text_content()) == (4, True)
    widths = page.evaluate("[...document.images].map(each => each.naturalWidth)")
    assert len(widths) == 4 * len(figures["models"][1]["against_first"]["missed"])
    assert min(widths) > 0
    assert page.locator("b").count() == 0

    files[1].write_text(json.dumps(figures | {"data": "other"}))
    assert "other frames" in cli("merge", *files, "--out", out)[2]


def test_on_a_phone_every_chart_fits_and_can_be_read(cli, figures, browse, tmp_path):
    long = {"hardware": "An industrial computer with a very long name, " * 3}
    models = [
        each | {"model": "/runs/" + "deep/" * 20 + each["model"]} for each in figures["models"]
    ]
    (tmp_path / "a.json").write_text(json.dumps(figures | long | {"models": models}))
    assert cli("merge", tmp_path / "a.json", "--out", tmp_path / "a.html")[0] == 0
    page = browse(tmp_path / "a.html")
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    chart = page.locator("svg:visible").first
    frame, texts = chart.bounding_box(), [x.bounding_box() for x in chart.locator("text").all()]
    assert chart.locator("circle").count() == 2
    assert min(each["height"] for each in texts) >= 11
    assert min(each["x"] for each in texts) >= frame["x"] - 1
    assert max(each["x"] + each["width"] for each in texts) <= frame["x"] + frame["width"] + 1


def test_a_file_that_is_no_benchmark_is_named(cli, figures, tmp_path):
    models = [each | {"against_first": {"classes": {}}} for each in figures["models"]]
    (tmp_path / "a.json").write_text(json.dumps(figures | {"models": models}))
    status, _, error = cli("merge", tmp_path / "a.json", "--out", tmp_path / "a.html")
    assert (status, "a.json is not a benchmark" in error) == (2, True)


def test_the_frontier_leaves_out_what_is_beaten():
    points = [("a", 10, 0.9), ("b", 20, 0.7), ("c", 30, 0.8), ("d", 90, 0.85, False)]
    assert [each.label for each in frontier([Contender(*x) for x in points])] == ["a", "c"]
