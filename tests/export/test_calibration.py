import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from dmcep import Detector
from dmcep.export import calibration
from dmcep.export.calibration import calibrate, least_error_limit
from dmcep.export.trace import trace
from dmcep.vision.preprocess import to_feed


@pytest.fixture(scope="module")
def traced(thin):
    return trace(thin)


def test_the_same_frames_give_the_same_scales_in_any_order(traced, train_frames):
    frames = train_frames.balanced(4)
    assert calibrate(traced, frames[::-1]) == calibrate(traced, frames)


def test_memory_is_flat_in_the_number_of_frames(traced, train_frames):
    peaks = []
    for count in 2, 12:
        tracemalloc.start()
        calibrate(traced, [train_frames.frame(0)] * count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_calibration_and_inference_see_the_same_bits(dataset, train_frames, lean_fp32_bundle):
    detector, seen = Detector(lean_fp32_bundle, "onnxruntime"), []
    backend = detector.backend
    detector.backend = lambda feed: (seen.append(feed), backend(feed))[1]
    detector(*dataset.samples("train")[0].read(with_depth=True))
    calibration = to_feed([train_frames.frame(0)])
    assert {k: v.tobytes() for k, v in seen[0].items()} == {
        k: v.tobytes() for k, v in calibration.items()
    }


@pytest.mark.parametrize(("peaks", "kept"), [(1, False), (40, True)])
def test_rare_peaks_are_kept_and_a_lone_outlier_is_not(peaks, kept):
    """Forty values in twenty million may be one small defect. Plain squared error clips them."""
    counts, edges = np.histogram(np.random.default_rng(0).uniform(0, 4, 100_000), 2048, (0, 20))
    counts = counts * 200.0
    counts[-1] += peaks
    limit = least_error_limit(torch.tensor(counts).float(), torch.tensor(edges).float())
    assert (limit > 19.5) == kept
    assert limit > 4


def test_a_frames_feed_outlives_its_activations(traced, train_frames, monkeypatch):
    feeds, collect = [], torch.from_numpy

    def watched_feed(frames):
        feeds.append(weakref.ref((feed := to_feed(frames))["depth"]))
        return feed

    def checked(values):
        assert feeds[-1]() is not None
        return collect(values)

    monkeypatch.setattr(calibration, "to_feed", watched_feed)
    monkeypatch.setattr(torch, "from_numpy", checked)
    calibration.calibrate(traced, train_frames.balanced(1))
    assert len(feeds) == 2
