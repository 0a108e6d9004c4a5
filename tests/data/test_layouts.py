"""Each exporter's form of a set must give the clean set's frames and labels."""

import json
import random
import shutil
from xml.sax.saxutils import escape

import cv2
import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.data.check import check_dataset
from dmcep.data.dataset import open_dataset
from dmcep.data.labels import read_labels
from dmcep.data.synth.track import NAMES
from dmcep.data.synth.write import write_track_set

SIDE = 96
LISTED = f"names: {list(NAMES)}\n"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean") / "set"
    write_track_set(folder, {"train": 4, "val": 3}, seed=9, size=SIDE)
    (folder / "labels/train/000001.txt").write_text("")  # Clean track.
    return open_dataset(folder)


class Export:
    """Lays the clean set's files out anew. Patterns take `split` and `stem`."""

    def __init__(self, clean, home):
        self.clean, self.home = clean, home

    def write(self, name, content):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def frames(self, image, depth, label=None, val="val"):
        for split, sample in self.each(val):
            for pattern, path in (
                (image, sample.image),
                (depth, sample.depth),
                (label, sample.label),
            ):
                if pattern:
                    content = self.voc(sample) if pattern.endswith(".xml") else path.read_bytes()
                    self.write(pattern.format(split=split, stem=path.stem), content)

    def standard(self, description=None):
        self.frames(
            "images/{split}/{stem}.jpg", "depth/{split}/{stem}.png", "labels/{split}/{stem}.txt"
        )
        self.write("data.yaml", description or f"train: images/train\nval: images/val\n{LISTED}")

    def lists(self, name, line, val="val"):
        for split in "train", val:
            own = (
                line.format(split=split, stem=x.image.stem) for k, x in self.each(val) if k == split
            )
            self.write(name.format(split=split), "\ufeff" + "\r\n".join(own) + "\r\n\r\n")

    def each(self, val):
        return [
            (new, x)
            for old, new in (("train", "train"), ("val", val))
            for x in self.clean.samples(old)
        ]

    def boxes(self, sample):
        labels = self.clean.labels(sample)
        return zip(labels.classes.tolist(), (labels.boxes * SIDE).tolist(), strict=True)

    def voc(self, sample):
        objects = "".join(
            f"<object><name>{escape(NAMES[kind])}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for kind, (x1, y1, x2, y2) in self.boxes(sample)
        )
        size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
        return f"<annotation>{size}{objects}</annotation>"

    def coco(self, name, val="val", project=None):
        for split in "train", val:
            samples = [x for k, x in self.each(val) if k == split]
            # In the alphabet's order and with gaps in the ids, unlike the model's.
            ids = {x: 2 * i + 1 for i, x in enumerate(sorted(NAMES))}
            content = {
                "categories": [
                    *[{"id": 0, "name": project, "supercategory": "none"}] * bool(project),
                    *({"id": i, "name": x, "supercategory": project or ""} for x, i in ids.items()),
                ],
                "images": [
                    {"id": 7 + i, "file_name": x.image.name, "width": SIDE, "height": SIDE}
                    for i, x in enumerate(samples)
                ],
                "annotations": [
                    {
                        "image_id": 7 + i,
                        "category_id": ids[NAMES[kind]],
                        "bbox": [a, b, c - a, d - b],
                    }
                    for i, x in enumerate(samples)
                    for kind, (a, b, c, d) in self.boxes(x)
                ],
            }
            self.write(name.format(split=split), "\ufeff" + json.dumps(content))


def roboflow(x):
    x.frames(
        "{split}/images/{stem}.jpg",
        "{split}/depth/{stem}.png",
        "{split}/labels/{stem}.txt",
        "valid",
    )
    extra = "nc: 13\nroboflow:\n  version: 2\n  license: CC BY 4.0\n"
    x.write("data.yaml", f"train: ../train/images\nval: ../valid/images\n{LISTED}{extra}")


def roboflow_without_its_yaml(x):
    roboflow(x)
    (x.home / "data.yaml").unlink()
    x.write("classes.txt", "\n".join(NAMES))


def stale_path(x):
    x.standard(f"path: /home/gone/set\ntrain: images/train\nvalid: images/val\ntest:\n{LISTED}")


def stale_absolute_splits(x):
    x.standard(f"train: /gone/set/images/train\nval: D:\\sets\\a\\images\\val\n{LISTED}")


def splits_as_lists(x):
    x.standard(f"train: [images/train, images/more]\nval:\n  - images/val\n{LISTED}")
    for kind, suffix in ("images", "jpg"), ("depth", "png"), ("labels", "txt"):
        (x.home / kind / "more").mkdir()
        shutil.move(x.home / kind / f"train/000003.{suffix}", x.home / kind / "more")


def nested_folders(x):
    x.standard()
    for kind, suffix in ("images", "jpg"), ("depth", "png"), ("labels", "txt"):
        (x.home / kind / "train/day 2").mkdir()
        shutil.move(x.home / kind / f"train/000003.{suffix}", x.home / kind / "train/day 2")


def text_files(x):
    x.standard(f"train: train.txt\nval: val.txt\n{LISTED}")
    x.lists("{split}.txt", "./images/{split}/{stem}.jpg")


def cvat_ultralytics(x):
    x.frames(
        "images/{split}/{stem}.jpg",
        "depth/{split}/{stem}.png",
        "labels/{split}/{stem}.txt",
        "Validation",
    )
    x.lists("{split}.txt", "data/images/{split}/{stem}.jpg", "Validation")
    names = "".join(f"  {number}: {name}\n" for number, name in reversed(list(enumerate(NAMES))))
    x.write("data.yaml", f"Train: train.txt\nValidation: Validation.txt\nnames:\n{names}path: .\n")


def cvat_darknet(x):
    folder = "obj_{split}_data/{stem}"
    x.frames(f"{folder}.jpg", f"{folder}_depth.png", f"{folder}.txt", "valid")
    x.write("obj.names", "\n".join(NAMES))


def windows_text_and_clutter(x):
    x.frames(
        "images/{split}/{stem}.JPG", "depth/{split}/{stem}_depth.PNG", "labels/{split}/{stem}.txt"
    )
    x.write("data.yaml", f"\ufefftrain: images\\train\r\nval: images\\val\r\n\r\n{LISTED}")
    for path in x.home.glob("labels/*/*"):
        rows = [row.replace(" ", ".0\t", 1) for row in path.read_text().splitlines()]
        path.write_bytes(("\ufeff" + "\r\n\r\n".join(rows)).encode())
    for name in "images/train/Thumbs.db", "images/val/._000004.JPG", "labels/val/classes.txt":
        x.write(name, "junk")


def absent_label_files(x):
    x.standard()
    (x.home / "labels/train/000001.txt").unlink()


def polygons(x):
    x.standard()
    for split, sample in x.each("val"):
        rows = [
            (k, np.array([a, b, c, b, c, d, a, d]) / SIDE) for k, (a, b, c, d) in x.boxes(sample)
        ]
        text = "".join(f"{kind} {' '.join(map(str, points))}\n" for kind, points in rows)
        x.write(f"labels/{split}/{sample.image.stem}.txt", text)


def coco(x):
    x.frames("{split}2017/{stem}.jpg", "depth/{split}2017/{stem}.png")
    x.coco("annotations/instances_{split}2017.json")


def coco_from_roboflow(x):
    x.frames("{split}/{stem}.jpg", "{split}/depth/{stem}.png", val="valid")
    x.coco("{split}/_annotations.coco.json", "valid", project="rail")


def coco_named_in_yaml(x):
    x.frames("images/{split}/{stem}.jpg", "depth/{split}/{stem}.png")
    x.coco("annotations/{split}.json")
    x.write("data.yaml", "train: annotations/train.json\nval: annotations/val.json")


def voc(x):
    x.frames("JPEGImages/{stem}.jpg", "depth/{stem}.png", "Annotations/{stem}.xml")
    x.lists("ImageSets/Main/{split}.txt", "{stem}")
    x.write("ImageSets/Main/tool_train.txt", "000000 -1")


def voc_from_roboflow(x):
    x.frames("{split}/{stem}.jpg", "{split}/{stem}_depth.png", "{split}/{stem}.xml", "valid")


def pose(x, values, stated, hidden=(0, 0, 0)):
    """Each box is followed by three keypoints, of which the last is not labelled."""
    x.standard(f"train: images/train\nval: images/val\n{LISTED}{stated}")
    for path in x.home.glob("labels/*/*"):
        rows = [
            (
                k,
                a,
                b,
                w,
                h,
                *(a, b - h / 3, 2)[:values],
                *(a + w / 4, b, 1)[:values],
                *hidden[:values],
            )
            for k, a, b, w, h in (map(float, row.split()) for row in path.read_text().splitlines())
        ]
        path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def keypoints(x):
    pose(x, 2, "kpt_shape: [3, 2]\nflip_idx: [0, 2, 1]", hidden=(0.9, 0.1))


def keypoints_with_visibility(x):
    pose(x, 3, "kpt_shape: [3, 3]")


def keypoints_unstated(x):
    pose(x, 2, "")


def keypoints_with_visibility_unstated(x):
    pose(x, 3, "")


def rewritten(x, pattern, old, new):
    for path in x.home.glob(pattern):
        path.write_text(path.read_text().replace(old, new))


def voc_of_no_size(x):
    voc(x)
    rewritten(x, "Annotations/*", f"{SIDE}</width><height>{SIDE}", "0</width><height>0")


def coco_of_no_size(x):
    coco(x)
    rewritten(x, "annotations/*", f'"width": {SIDE}, "height": {SIDE}', '"width": 0')


def labelme(x):
    x.frames("{split}/{stem}.jpg", "{split}/{stem}_depth.png")
    for split, sample in x.each("val"):
        shapes = [
            {"label": NAMES[kind], "shape_type": "polygon", "points": [[a, d], [c, d], [a, b]]}
            if kind % 2
            else {"label": NAMES[kind], "shape_type": "rectangle", "points": [[c, b], [a, d]]}
            for kind, (a, b, c, d) in x.boxes(sample)
        ]
        shapes.append({"label": "centre", "shape_type": "point", "points": [[9, 9]]})
        content = {"shapes": shapes, "imageData": None, "imageHeight": SIDE, "imageWidth": SIDE}
        x.write(f"{split}/{sample.image.stem}.json", json.dumps(content))


def camera_settings_beside_the_images(x):
    x.frames("{split}/{stem}.jpg", "{split}/{stem}_depth.png", "{split}/{stem}.txt")
    (x.home / "train/000001.txt").unlink()
    x.write("train/000001.json", '{"exposure_us": 40}')
    x.write("classes.txt", "\n".join(NAMES))


FORMS = [
    *(keypoints, keypoints_with_visibility, keypoints_unstated, keypoints_with_visibility_unstated),
    *(voc_of_no_size, coco_of_no_size, labelme, camera_settings_beside_the_images),
    *(roboflow, roboflow_without_its_yaml, stale_path, stale_absolute_splits, splits_as_lists),
    *(nested_folders, text_files, cvat_ultralytics, cvat_darknet, windows_text_and_clutter),
    *(absent_label_files, polygons, coco, coco_from_roboflow, coco_named_in_yaml, voc),
    voc_from_roboflow,
]


@pytest.fixture
def export(clean, tmp_path):
    return Export(clean, tmp_path / "my set 扣件")


@pytest.mark.parametrize("form", FORMS)
def test_an_export_reads_as_the_clean_set(form, export, clean, model):
    form(export)
    dataset = open_dataset(export.home).for_classes(NAMES)
    assert [report.problems for report in check_dataset(dataset).values()] == [[], []]
    for split in "train", "val":
        for ours, theirs in zip(dataset.samples(split), clean.samples(split), strict=True):
            frame, labels = dataset.load(ours, model.spec.input)
            wanted, truth = clean.load(theirs, model.spec.input)
            np.testing.assert_array_equal(frame.image, wanted.image)
            np.testing.assert_array_equal(frame.depth, wanted.depth)
            np.testing.assert_array_equal(labels.classes, truth.classes)
            np.testing.assert_allclose(labels.boxes, truth.boxes, atol=1e-3)


@pytest.mark.parametrize("count", [3, 17, 100, 2500])
@pytest.mark.parametrize("folders", [("images", "labels"), (".", ".")])
def test_a_flat_folder_is_split_with_neighbours_together(tmp_path, count, folders):
    for folder, suffix in zip(folders, ("png", "txt"), strict=True):
        (tmp_path / folder).mkdir(exist_ok=True)
        for number in range(count):
            (tmp_path / folder / f"frame {number}.{suffix}").touch()
    (tmp_path / "classes.txt").write_text("a\nb\n")
    assigned = {}
    for split in "train", "val", "test":
        samples = open_dataset(tmp_path).samples(split)
        assert samples == open_dataset(tmp_path).samples(split)
        own = {int(x.image.stem[6:]): split for x in samples}
        assert not assigned.keys() & own.keys()
        assigned |= own
    order = [assigned[number] for number in range(count)]
    assert sum(np.array(order[1:]) != order[:-1]) <= 4 * (1 + count // 1000)
    assert order.count("train") / count == pytest.approx(0.8, abs=1.5 / count + 0.01)


def test_check_finds_a_frame_that_was_saved_again_in_another_split(export):
    export.standard()
    pixels = cv2.imread(str(export.home / "images/train/000002.jpg"), 0)
    cv2.imwrite(str(export.home / "images/val/000005.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, 97])
    reports = check_dataset(open_dataset(export.home))
    ((problem,), none) = reports["val"].problems, reports["train"].problems
    assert ("000005.jpg in val" in problem, "000002.jpg in train" in problem, none) == (
        True,
        True,
        [],
    )


def test_check_finds_the_one_depth_map_in_another_unit(export):
    export.standard()
    path = export.home / "depth/train/000002.png"
    cv2.imwrite(str(path), cv2.imread(str(path), -1) // 10)
    (problem,) = check_dataset(open_dataset(export.home))["train"].problems
    assert problem.startswith(f"{path} has its track bed at")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"trian: images/train\nval: images/val\n{LISTED}", "Did you mean `train`"),
        (f"train: images/train\nvall: images/val\n{LISTED}", "Did you mean `val`"),
        (f"train: images/train\nval: images/val\ntset: x\n{LISTED}", "Did you mean `test`"),
        ("train: images/train\nval: images/val\nnmaes: [a]", "Did you mean `names`"),
        (f"train: images/train\nval: images/val\nval: images/train\n{LISTED}", "line 3"),
        (f"train: images/train\nval: images/val\nnc: 2\n{LISTED}", "`nc` differs"),
    ],
)
def test_a_slip_in_data_yaml_is_named(export, text, message):
    export.standard(text)
    with pytest.raises(DmcepError, match=message):
        open_dataset(export.home)


def test_class_names_stay_as_typed(export):
    export.standard("val: images/val\nnames: [no, 01, 1.10, null, 螺母]")
    assert open_dataset(export.home).names == ("no", "01", "1.10", "null", "螺母")


@pytest.mark.parametrize("seed", range(20))
def test_any_spelling_of_a_label_file_gives_its_boxes(tmp_path, seed):
    rng = random.Random(seed)
    rows = [
        (rng.randrange(3), *(rng.uniform(0.3, 0.6) for _ in range(4)))
        for _ in range(rng.randrange(6))
    ]
    gap, end = rng.choice([" ", "\t", "   "]), rng.choice(["\n", "\r\n", "\r", " \n\n"])
    style = rng.choice(["{:.8f}", "{:.8e}", "{!r}"])
    text = rng.choice(["", "\ufeff", "\n"]) + end.join(
        gap.join(map(style.format, row)) for row in rows
    )
    (path := tmp_path / "x.txt").write_bytes(text.encode())
    labels, table = read_labels(path, "abc"), np.array(rows).reshape(-1, 5)
    assert labels.classes.tolist() == table[:, 0].tolist()
    np.testing.assert_allclose(labels.boxes[:, 2:], table[:, 1:3] + table[:, 3:] / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (text_files, "data.yaml"),
        (text_files, "val.txt"),
        (text_files, "labels/val/000004.txt"),
        (text_files, "images/val/000004.jpg"),
        (text_files, "depth/val/000004.png"),
        (coco, "annotations/instances_val2017.json"),
        (voc, "Annotations/000004.xml"),
        (labelme, "val/000004.json"),
    ],
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(export, model, form, name):
    form(export)
    rng, original, refused = random.Random(0), (export.home / name).read_bytes(), 0
    for _ in range(40):
        at = rng.randrange(min(len(original), rng.choice([40, 10**9])))
        junk = rng.choice(
            [b"", b"-", b"[", b"\0", b"9" * 30, b'"', b":", b"null", rng.randbytes(3)]
        )
        export.write(name, original[:at] + junk + original[at + rng.choice([1, 9, 10**9]) :])
        try:
            dataset = open_dataset(export.home)
            frame, labels = dataset.load(dataset.samples("val")[0], model.spec.input)
        except DmcepError as error:
            refused += 1
            assert "\n" not in str(error)
        else:
            assert ((labels.boxes >= 0) & (labels.boxes <= len(frame.image))).all()
    assert refused > 5
