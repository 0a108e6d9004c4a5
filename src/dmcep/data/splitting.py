"""Splits frames that came without splits."""

import random

from dmcep.data.sample import Sample
from dmcep.vision.images import in_number_order

_LONGEST_STRETCH = 100


def seeded_split(samples: list[Sample], split: str) -> list[Sample]:
    """8:1:1 in stretches. Neighbours look alike, and apart they would flatter every score."""
    ordered = sorted(samples, key=lambda sample: in_number_order(str(sample.image)))
    tenths = -(-len(ordered) // (10 * _LONGEST_STRETCH))
    count = min(10 * tenths, len(ordered))
    assigned = (["val", "test"] * tenths + ["train"] * count)[:count]
    if count < 3:
        assigned = ["train", "val"][:count]
    random.Random(0).shuffle(assigned)
    return [x for i, x in enumerate(ordered) if assigned[i * count // len(ordered)] == split]
