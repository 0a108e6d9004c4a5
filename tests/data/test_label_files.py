"""Labels in other encodings and shapes, on turned images, and with crowd regions."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dmcep.core.errors import DmcepError
from dmcep.data.dataset import open_dataset
from dmcep.data.labels import count_keypoint_values, read_labels

NAME = "螺母缺失"
BOX = [0.1, 0.25, 0.5, 0.75]


def voc(width=100, height=40):
    corners = "<xmin>10</xmin><ymin>10</ymin><xmax>50</xmax><ymax>30</ymax>"
    return (
        f"<annotation><size><width>{width}</width><height>{height}</height></size>"
        f"<object><name>{NAME}</name><bndbox>{corners}</bndbox></object></annotation>"
    )


def labelme(shape_type="rectangle", points=((10, 10), (50, 30))):
    shape = {"label": NAME, "shape_type": shape_type, "points": points}
    return json.dumps({"shapes": [shape]}, ensure_ascii=False)


@pytest.fixture
def boxes_of(tmp_path):
    """Of one image of 100x40, which a camera stored on its side."""
    (exif := Image.Exif())[0x0112] = 6
    Image.new("L", (40, 100)).save(tmp_path / "x.jpg", exif=exif)

    def read(files, encoding="utf-8"):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode(encoding))
        dataset = open_dataset(tmp_path)
        (sample,) = dataset.samples("train")
        assert dataset.names == (NAME,)
        return dataset.labels(sample).boxes[0]

    return read


@pytest.mark.parametrize("encoding", ["GBK", "gb2312", "GB18030", "Big5", "UTF-16", "utf-8"])
def test_xml_is_read_by_its_declaration(boxes_of, encoding):
    declaration = f"<?xml version='1.0' encoding='{encoding}'?>\n"
    assert boxes_of({"x.xml": declaration + voc()}, encoding) == pytest.approx(BOX)


@pytest.mark.parametrize(
    "files",
    [
        {"x.xml": voc()},
        {"x.xml": '<?xml version="1.0" encoding="UTF-8"?>' + voc()},
        {"x.json": labelme()},
        {"classes.txt": NAME, "x.txt": "0 .3 .5 .4 .5"},
        {"data.yaml": f"names: [{NAME}]", "x.txt": "0 .3 .5 .4 .5"},
        {"a.json": f'{{"images": [], "categories": [{{"id": 1, "name": "{NAME}"}}]}}'},
    ],
)
def test_other_text_that_is_not_utf8_is_refused_as_such(boxes_of, files):
    with pytest.raises(DmcepError, match=f"{next(iter(files))}, line 1: this is not UTF-8"):
        boxes_of(files, "gbk")


@pytest.mark.parametrize("files", [{"x.xml": voc(0, 0)}, {"x.json": labelme()}])
def test_a_missing_size_is_the_upright_images(boxes_of, files):
    assert boxes_of(files) == pytest.approx(BOX)


def test_a_size_that_is_not_the_upright_one_is_refused(boxes_of):
    with pytest.raises(DmcepError, match=r"x\.xml .* 40x100, but its EXIF orientation"):
        boxes_of({"x.xml": voc(40, 100)})


@pytest.mark.parametrize("written", ["e\u0301crou bas", " écrou\xa0bas "])
def test_names_that_look_the_same_are_the_same(tmp_path, written):
    (path := tmp_path / "x.xml").write_text(voc().replace(NAME, written))
    assert read_labels(path, ["clip", "écrou bas"]).classes.tolist() == [1]


def test_a_circle_reads_as_its_box(boxes_of):
    found = boxes_of({"x.json": labelme("circle", [[50, 20], [56, 28]])})
    assert found == pytest.approx([0.4, 0.25, 0.6, 0.75])


@pytest.mark.parametrize("corners", [3, 4, 5, 8])
@pytest.mark.parametrize("radius", [0.01, 0.1, 0.3])
def test_polygons_are_never_taken_for_keypoints(tmp_path, corners, radius):
    rng = np.random.default_rng(corners)
    turns = rng.uniform(0, 7, (20, 1)) + np.arange(corners) * 2 * np.pi / corners
    points = rng.random((20, 1, 2)) + radius * np.stack([np.cos(turns), np.sin(turns)], 2)
    np.savetxt(path := tmp_path / "x.txt", np.c_[np.zeros(20), points.clip(0, 1).reshape(20, -1)])
    assert count_keypoint_values([path]) == 0


def test_a_row_that_does_not_fit_kpt_shape_is_named(tmp_path):
    (path := tmp_path / "x.txt").write_text("0 .5 .5 .1 .1\n0 .5 .5 .1 .1 .5 .5")
    with pytest.raises(DmcepError, match=r"line 2 has 7 values.*`kpt_shape`"):
        read_labels(path, "a", keypoint_values=6)


def test_eval_equals_pycocotools_on_coco_with_crowd_regions(cli, dataset, lean_bundle, tmp_path):
    samples, rows = dataset.samples("val")[:8], []
    for number, sample in enumerate(samples):
        labels = dataset.labels(sample)
        for (x1, y1, x2, y2), kind in zip(400 * labels.boxes, labels.classes, strict=True):
            box = np.array([x1, y1, x2 - x1, y2 - y1], float)
            row = {"id": len(rows) + 1, "image_id": number, "category_id": int(kind)}
            crowd = int(len(rows) % 3 == 0)
            rows.append(row | {"bbox": box.tolist(), "area": box[2:].prod(), "iscrowd": crowd})
    content = {
        "info": {},
        "images": [
            {"id": number, "file_name": str(sample.image), "width": 400, "height": 400}
            for number, sample in enumerate(samples)
        ],
        "categories": [{"id": kind, "name": name} for kind, name in enumerate(dataset.names)],
        "annotations": rows,
    }
    (truth := tmp_path / "instances_val.json").write_text(json.dumps(content))
    scores, found = tmp_path / "out/scores.json", tmp_path / "out/found.json"
    cli("eval", lean_bundle, "--data", tmp_path, "--json", scores)
    cli("detect", lean_bundle, *(x.image for x in samples), "--confidence", 0.001, "--json", found)
    results = [
        {
            "image_id": number,
            "category_id": x["class"],
            "score": x["score"],
            "bbox": [a, b, c - a, d - b],
        }
        for number, frame in enumerate(json.loads(found.read_text())["frames"])
        for x in frame["detections"]
        for a, b, c, d in [x["box"]]
    ]
    coco = COCO(truth)
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    ours, count = json.loads(scores.read_text()), sum(row["iscrowd"] for row in rows)
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(reference.stats[:2], abs=1e-4)
    assert ours["crowd_regions"] == count > 5
    assert (
        f"Crowd regions (`iscrowd`) set aside, as COCO does: {count}" in cli("check", tmp_path)[1]
    )
