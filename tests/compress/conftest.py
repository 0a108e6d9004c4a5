import pytest

from dmcep.compress.branches import BranchPruner, Cut
from dmcep.compress.slim import with_constant_weights


@pytest.fixture(scope="session")
def pruner(model, train_frames):
    frames = train_frames.balanced(8)
    return BranchPruner(with_constant_weights(model, frames), frames)


@pytest.fixture(scope="session")
def lean(pruner):
    return pruner.apply([Cut(0, ("side",), 0), Cut(1, (), 0), Cut(2, (), 0)])
