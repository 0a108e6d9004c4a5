import numpy as np
import pytest

from dmcep.vision.pictures import with_boxes

BLACK = np.zeros((800, 800), np.uint8)
FASTENER = [300, 300, 500, 500]


@pytest.mark.parametrize("corner", [(310, 280), (302, 302), (290, 290), (305, 320)])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_sound_fasteners_caption_hides_neither_a_defect_nor_its_caption(corner, order):
    boxes = np.array([FASTENER, [*corner, *np.add(corner, 14)]], float)
    classes, captions = np.array([0, 3]), np.array(["fastener 0.99", "nut_miss 0.61"])
    both = with_boxes(BLACK, boxes[order], classes[order], captions[order].tolist())
    alone = with_boxes(BLACK, boxes[1:], classes[1:], captions[1:].tolist())
    colour = alone[corner[1] + 14, corner[0] + 14]
    shown = [(picture == colour).all(2).sum() for picture in (both, alone)]
    assert shown[0] > 0.9 * shown[1]
    inside = both[corner[1] + 3 : corner[1] + 12, corner[0] + 3 : corner[0] + 12]
    assert inside.any(2).mean() < 0.6  # Only the fastener's outline may cross the defect.
