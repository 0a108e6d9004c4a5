import cv2
import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.data.check import check_dataset
from dmcep.data.dataset import open_dataset
from dmcep.data.labels import read_labels


def test_files_pair_by_stem_and_an_orphan_is_never_paired_again(data_copy):
    (data_copy / "depth/train/000003.png").unlink()
    samples = open_dataset(data_copy).samples("train")
    assert [sample.image.stem for sample in samples if not sample.depth] == ["000003"]
    assert all(sample.depth.stem == sample.image.stem for sample in samples if sample.depth)


def test_check_lists_every_problem(data_copy):
    (data_copy / "depth/train/000003.png").unlink()
    (data_copy / "images/train/000004.jpg").write_bytes(b"not a picture")
    (data_copy / "labels/train/000005.txt").write_text("13 0.5 0.5 0.1 0.1")
    (data_copy / "images/train/000006.jpg").unlink()
    reports = check_dataset(open_dataset(data_copy))
    named = ["000003.jpg", "000004.jpg", "000005.txt", "000006.png", "000006.txt"]
    assert [name in x for name, x in zip(named, reports["train"].problems, strict=True)] == [
        True
    ] * 5
    assert not reports["val"].problems


def test_check_names_the_frames_that_run_would_not_judge(data_copy):
    def spoil(name, change):
        path = str(data_copy / name)
        cv2.imwrite(path, change(cv2.imread(path, cv2.IMREAD_UNCHANGED)))

    spoil("depth/train/000001.png", lambda x: x * (np.arange(len(x)) < 150))
    spoil("images/train/000002.jpg", lambda x: x * 0 + 9)
    spoil("images/train/000003.jpg", lambda x: cv2.GaussianBlur(x, (0, 0), 6))
    report = check_dataset(open_dataset(data_copy))["train"]
    holes, blind = report.problems
    assert "000001.png: depth is mostly holes" in holes
    assert "000002.png: the camera is blind" in blind
    assert [*report.unusual.values()] == [[str(data_copy / "images/train/000003.jpg")]]


@pytest.mark.parametrize(
    "content",
    [
        b"1 0.5 0.25 0.2 0.1",
        b"\xef\xbb\xbf1 0.5 0.25 0.2 0.1\r\n\r\n",
        b"1.0\t0.5\t0.25\t0.2\t1e-1 \n",
        b"1 0.5 0.25 0.2 0.1\n1 0.5 0.25 0.2 0.1\n",
    ],
)
def test_labels_as_people_save_them(tmp_path, content):
    (path := tmp_path / "a.txt").write_bytes(content)
    labels = read_labels(path, "ab")
    assert labels.classes.tolist() == [1]
    np.testing.assert_allclose(labels.boxes, [[0.4, 0.2, 0.6, 0.3]], atol=1e-6)


@pytest.mark.parametrize(
    "row",
    [
        "2 .5 .5 .1 .1",
        "0.5 .5 .5 .1 .1",
        "0 320 200 40 40",
        "0 .5 .5 0 .1",
        "0 nan .5 .1 .1",
        "0 .5",
    ],
)
def test_a_bad_row_names_its_line(tmp_path, row):
    (path := tmp_path / "a.txt").write_text(f"0 .5 .5 .1 .1\n{row}\n")
    with pytest.raises(DmcepError, match=r"a\.txt, line 2"):
        read_labels(path, "ab")


def test_calibration_frames_cover_the_rare_classes(val_frames):
    chosen = {frame.image.tobytes() for frame in val_frames.balanced(10)}
    seen = [labels.classes for frame, labels in val_frames if frame.image.tobytes() in chosen]
    everywhere = [labels.classes for labels in val_frames.labels]
    assert len(chosen) == 10
    assert set(np.concatenate(seen)) == set(np.concatenate(everywhere))


def test_a_polygon_reads_as_its_box(tmp_path):
    (path := tmp_path / "x.txt").write_text("1 0.1 0.2 0.5 0.3 0.3 0.6")
    assert read_labels(path, "ab").boxes[0] == pytest.approx([0.1, 0.2, 0.5, 0.6])
