import os

import numpy as np
import pytest

from dmcep.runtime.backends.openvino import import_openvino
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cache import cache_root, keep_newest, store, stored
from dmcep.runtime.loading import open_backend
from dmcep.vision.preprocess import to_feed


@pytest.fixture
def scores(lean_bundle, fresh_runtimes):
    pytest.importorskip("openvino")
    bundle = Bundle(lean_bundle)
    feed = to_feed(bundle.selftest_frames()[:1])
    return lambda **options: open_backend(bundle, "openvino", **options)(feed)[1]


def test_a_second_start_compiles_nothing_and_finds_the_same(scores, monkeypatch):
    first = scores()
    monkeypatch.setattr(import_openvino().Core, "compile_model", None)
    np.testing.assert_array_equal(scores(), first)
    np.testing.assert_array_equal(scores(throughput=True), first)


def test_a_corrupt_or_unwritable_cache_changes_no_result(scores, monkeypatch):
    first = scores()
    (blob,) = cache_root().glob("openvino/*.blob")
    blob.write_bytes(blob.read_bytes()[:-1000])
    np.testing.assert_array_equal(scores(), first)
    assert stored(blob)
    monkeypatch.setenv("DMCEP_CACHE", str(blob))
    np.testing.assert_array_equal(scores(), first)


def test_only_the_newest_are_kept(tmp_path):
    for age, name in enumerate("abc"):
        store(path := tmp_path / f"{name}.blob", b"x")
        os.utime(path, (100 - age, 100 - age))
    keep_newest(tmp_path, "*.blob", 2)
    assert sorted(path.stem for path in tmp_path.glob("*.*")) == ["a", "a", "b", "b"]
