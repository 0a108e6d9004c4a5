import math

import pytest
import torch

from dmcep.model.head import BINS, FIRST_BIN, Prediction, cell_grid
from dmcep.train.assigner import CROWD, Targets, assign, complete_iou
from dmcep.train.loss import detection_loss, distribution_focal_loss


def test_complete_iou_on_a_worked_example():
    first, second = torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 0, 5, 2])
    overlap, distance = 2 / 10, 2**2 / (5**2 + 2**2)
    aspect = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    expected = overlap - distance - aspect**2 / (1 - overlap + aspect)
    assert complete_iou(first, second).item() == pytest.approx(expected, abs=1e-5)


def test_distribution_focal_loss_is_equation_14():
    shares = torch.full((BINS,), 0.2 / (BINS - 2))
    shares[2 - FIRST_BIN], shares[3 - FIRST_BIN] = 0.5, 0.3
    expected = -(0.75 * math.log(0.5) + 0.25 * math.log(0.3))
    assert distribution_focal_loss(shares.log(), torch.tensor(2.25)).item() == pytest.approx(
        expected
    )


def test_an_object_between_cell_centres_still_gets_cells_and_padding_gets_none():
    cells = cell_grid(64, 64)
    boxes = torch.cat([cells[:, :2] - 8, cells[:, :2] + 8], 1)[None]
    targets = Targets(torch.tensor([[[22.0, 22, 26, 26], [0, 0, 0, 0]]]), torch.tensor([[1, -1]]))
    wanted = assign(torch.full((1, len(cells), 3), 0.01), boxes, cells, targets)
    _, chosen, kinds = wanted.scores.nonzero(as_tuple=True)
    assert len(chosen) >= 4
    assert set(kinds.tolist()) == {1}
    assert (wanted.boxes[0, chosen] == targets.boxes[0, 0]).all()


def test_a_crowd_region_is_neither_object_nor_background():
    cells = cell_grid(64, 64)
    logits = torch.zeros(1, len(cells), 3, requires_grad=True)
    targets = Targets(torch.tensor([[[0.0, 0, 32, 64]]]), torch.tensor([[CROWD - 1]]))
    prediction = Prediction(sides=torch.zeros(1, len(cells), 4 * BINS), classes=logits)
    detection_loss(prediction, cells, targets).backward()
    untaught = logits.grad[0] == 0
    assert torch.equal(untaught[:, 1], cells[:, 0] < 32)
    assert not untaught[:, [0, 2]].any()
