import numpy as np
import pytest

from dmcep.service.thumbnails import is_copy, thumbnail


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_a_picture_of_any_bit_depth_has_the_thumbnail_of_its_8_bits(bits):
    image = np.random.default_rng(0).integers(0, 2**bits, (32, 32), np.uint16)
    assert is_copy(thumbnail(image), thumbnail((image >> (bits - 8)).astype(np.uint8)))
