"""The table of backends: a new one is one file and one line."""

import json

import onnxruntime
import pytest

from dmcep import Detector, DmcepError
from dmcep.runtime.backends import BACKENDS, Listing
from dmcep.runtime.loading import cpu_backends

TOY = """
import onnxruntime
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.profile import RunLayer

class Toy(Backend):
    name = "toy"
    version = staticmethod(lambda: "1.0")
    device = staticmethod(lambda: "an abacus")

    def __init__(self, graph, options):
        self.session = onnxruntime.InferenceSession(graph)

    def __call__(self, feed):
        return self.session.run(None, feed)

    def layers(self, graph, feed):
        return [RunLayer.named("neck.beads", 7.0, False, False)]
"""


def test_a_toy_backend_detects_profiles_and_switches(
    cli, fp32_bundle, dataset, tmp_path, monkeypatch
):
    (tmp_path / "toy_backend.py").write_text(TOY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(BACKENDS, "toy", Listing("toy_backend:Toy", "cpu", "onnxruntime"))
    assert "toy" in cpu_backends()
    pair = dataset.samples("val")[0].read(with_depth=True)
    found, expected = (Detector(fp32_bundle, name)(*pair) for name in ("toy", "onnxruntime"))
    assert len(found)
    assert found.boxes == pytest.approx(expected.boxes, abs=0.01)
    assert cli("profile", fp32_bundle, "--backend", "toy", "--out", tmp_path / "p.json")[0] == 0
    profile = json.loads((tmp_path / "p.json").read_text())
    assert (profile["device"], profile["modules_ms"]["neck"]) == ("an abacus", 7)
    assert "on toy" in cli("switch", fp32_bundle, "--backend", "toy", "--models", tmp_path / "m")[1]


@pytest.mark.parametrize("name", [name for name, each in BACKENDS.items() if each.available()])
def test_each_class_has_the_name_of_its_line(name):
    assert BACKENDS[name].load().name == name


def test_an_onnx_runtime_that_rounds_wrongly_simulates_no_int8(lean_bundle, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.2")
    with pytest.raises(DmcepError, match=r"needs ONNX Runtime 1\.32"):
        Detector(lean_bundle, "tensorrt-simulated")
