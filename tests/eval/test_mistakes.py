from collections import Counter

import numpy as np
import yaml

from dmcep.core.table import Table
from dmcep.data.dataset import open_dataset
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.matching import match
from dmcep.eval.mistakes import find_mistakes
from dmcep.eval.mistakes_page import mistakes_html
from dmcep.vision.boxes import Labels
from dmcep.vision.detections import Detections
from dmcep.vision.images import encode
from dmcep.vision.spec import InputSpec

NAMES = "fastener", "nut_miss", "<i>tool</i>"
SOUND, NUT, TOOL = range(3)
BOX, PART = (100, 100, 300, 300), (150, 150, 200, 200)
SHIFTED, ELSEWHERE, AT_THE_EDGE = (200, 100, 400, 300), (600, 600, 700, 700), (0, 600, 50, 700)
RIGHT = [([(kind, BOX)], [(kind, BOX, 0.8)]) for kind in range(3)] * 30


def evaluated(frames):
    """Each frame is its labels and its detections. The threshold is 0.5."""

    def columns(rows):
        return np.reshape([x[1] for x in rows], (-1, 4)), np.array([x[0] for x in rows], int)

    labels = [Labels(*columns(truth)) for truth, _ in frames]
    found = [
        Detections(columns(rows)[0], np.array([x[2] for x in rows]), columns(rows)[1])
        for _, rows in frames
    ]
    return Evaluation(NAMES, np.full(3, 0.5), match(found, labels, 3), found, labels)


def test_each_mistake_has_one_kind_and_doubt_falls_only_on_confident_ones():
    cases = [
        ([(NUT, BOX)], [(NUT, BOX, 0.4)], [("missed", False)]),
        ([(TOOL, BOX)], [], [("missed", True)]),
        ([(NUT, BOX)], [(TOOL, BOX, 0.6)], [("wrong class", False)]),
        ([(NUT, PART)], [(SOUND, BOX, 0.9)], [("wrong class", True)]),
        ([(TOOL, BOX)], [(TOOL, SHIFTED, 0.6)], [("badly placed", False)]),
        ([(SOUND, BOX)], [(SOUND, SHIFTED, 0.9)], [("badly placed", True)]),
        ([], [(TOOL, BOX, 0.6)], [("false", False)]),
        ([], [(TOOL, BOX, 0.9)], [("false", True)]),
        ([], [(TOOL, AT_THE_EDGE, 0.9)], [("false", False)]),
        ([(TOOL, BOX)], [(TOOL, BOX, 0.9), (TOOL, SHIFTED, 0.85)], [("false", False)]),
        ([(SOUND, BOX)], [(SOUND, ELSEWHERE, 0.6)], [("false", False), ("missed", True)]),
        ([(NUT, BOX)] * 2, [(NUT, BOX, 0.9)], [("duplicate label", True), ("missed", False)]),
    ]
    mistakes = find_mistakes(evaluated([case[:2] for case in cases] + RIGHT))
    for frame, (*_, expected) in enumerate(cases):
        assert sorted((x.kind, bool(x.doubt)) for x in mistakes if x.frame == frame) == expected
    assert max(x.frame for x in mistakes) < len(cases)


def test_the_worst_come_first_and_sound_fasteners_last():
    missed = [([(SOUND, BOX)], []), *(([(NUT, BOX)], [(NUT, BOX, x)]) for x in (0.4, 0.1))]
    false = [([], [(SOUND, BOX, 0.99)]), *(([], [(NUT, BOX, x)]) for x in (0.6, 0.9))]
    for frames in missed, false:
        mistakes = find_mistakes(evaluated(frames + RIGHT), ["fastener"])
        assert [x.frame for x in mistakes] == [2, 1, 0]


def test_the_mistakes_are_those_that_precision_and_recall_count():
    rng, frames = np.random.default_rng(0), []
    for _ in range(60):
        corners = rng.uniform(0, 400, (rng.integers(5), 2))
        labels = [(rng.integers(3), np.r_[x, x + rng.uniform(40, 200, 2)]) for x in corners]
        found = [
            (kind if rng.random() < 0.7 else TOOL, box + rng.normal(0, 12, 4), rng.random())
            for kind, box in labels * 2
        ]
        frames.append((labels, sorted(found, key=lambda x: -x[2])))
    evaluation = evaluated(frames)
    mistakes = find_mistakes(evaluation)
    unfound = Counter(x.label.name for x in mistakes if x.label)
    false = Counter(x.detection.name for x in mistakes if x.detection)
    assert len({x.kind for x in mistakes}) == 4
    for name, matches in zip(NAMES, evaluation.matches, strict=True):
        right = matches.found_per_frame(0.5).sum()
        assert unfound[name] == matches.objects.sum() - right
        assert false[name] == matches.reported_per_frame(0.5).sum() - right


def test_the_page_draws_each_mistake_and_keeps_names_as_text(browse, tmp_path):
    frames = [([(TOOL, BOX)], []), ([(NUT, BOX)], [(TOOL, BOX, 0.9)]), RIGHT[TOOL]]
    for number in range(3):
        (tmp_path / f"<u>{number}.png").write_bytes(encode(np.zeros((64, 64), np.uint8), ".png"))
        (tmp_path / f"<u>{number}.txt").touch()
    (tmp_path / "data.yaml").write_text(yaml.safe_dump({"val": ".", "names": list(NAMES)}))
    inputs = open_dataset(tmp_path), "val", InputSpec(64, 64), Table("3 frames", (), [])
    (path := tmp_path / "page.html").write_text(mistakes_html(evaluated(frames), *inputs))
    page = browse(path)
    page.set_viewport_size({"width": 360, "height": 700})
    titles = page.locator("section:visible h2").all_inner_texts()
    assert titles == ["Missed: 1", "Wrong class: 1", "Labels that look wrong: 1"]
    caption = page.locator("figcaption").nth(1).inner_text()
    assert "Reported <i>tool</i> at 0.90" in caption and caption.endswith("<u>1.png")
    assert page.evaluate("[...document.images].map(x => x.naturalWidth)") == [160] * 3
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_eval_writes_the_page_and_replaces_only_its_own(cli, lean_bundle, tiny_dataset, tmp_path):
    command = "eval", lean_bundle, "--data", tiny_dataset.source, "--html", tmp_path / "m.html"
    assert cli(*command, "--confidence", 1)[0] == 0
    objects = sum(len(tiny_dataset.labels(x).classes) for x in tiny_dataset.samples("val"))
    assert f"<h2>Missed: {objects}</h2>" in (tmp_path / "m.html").read_text()
    (tmp_path / "m.html").write_text("<p>Mine</p>")
    assert cli(*command)[0] == 2
