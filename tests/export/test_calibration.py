import tracemalloc

import numpy as np
import pytest
import torch

from dmcep import Detector
from dmcep.core.preprocess import to_feed
from dmcep.export.calibration import calibrate, least_error_limit


def test_the_same_frames_give_the_same_scales_in_any_order(traced, ranges, train_frames):
    again = calibrate(traced, train_frames.balanced(4)[::-1])
    assert again == ranges


def test_memory_is_flat_in_the_number_of_frames(traced, ranges, train_frames):
    peaks = []
    for count in 2, 12:
        tracemalloc.start()
        calibrate(traced, [train_frames.frame(0)] * count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_calibration_and_inference_see_the_same_bits(dataset, train_frames, fp32_bundle):
    detector, seen = Detector(fp32_bundle, "onnxruntime"), []
    backend = detector.backend
    detector.backend = lambda feed: (seen.append(feed), backend(feed))[1]
    detector(*dataset.samples("train")[0].read(with_depth=True))
    calibration = to_feed([train_frames.frame(0)])
    assert {k: v.tobytes() for k, v in seen[0].items()} == {
        k: v.tobytes() for k, v in calibration.items()
    }


@pytest.mark.parametrize("outliers", [1, 100_000])
def test_the_limit_has_the_least_error_by_brute_force(outliers):
    values = np.append(np.abs(np.random.default_rng(0).laplace(size=2_000_000)), [20.0] * outliers)
    counts, edges = np.histogram(values, 2048, (0, 20))

    def error(limit):
        return np.square((values / limit * 127).round().clip(0, 127) * limit / 127 - values).mean()

    limit = least_error_limit(torch.tensor(counts).float(), torch.tensor(edges).float())
    assert error(limit) < 1.05 * min(map(error, np.linspace(5, 20, 16)))
