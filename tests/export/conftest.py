import pytest

from dmcep.export.calibration import calibrate
from dmcep.export.trace import trace


@pytest.fixture(scope="session")
def traced(model):
    return trace(model)


@pytest.fixture(scope="session")
def ranges(traced, train_frames):
    return calibrate(traced, train_frames.balanced(4))
