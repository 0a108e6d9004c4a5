"""What the readers of position logs share: their result, and parsing only what is new."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

CHAINAGE, DISTANCE, FIXES = "chainage_m", "distance_m", "fixes"
POOREST_HDOP, POOREST_ACCURACY_M = 20, 50
_BLOCK = 1 << 16
_parsed: dict[Hashable, np.ndarray] = {}
"""The blocks of the log that was read last, by a hash of their text."""


class Fault(IntEnum):
    """Why a row is set aside."""

    NONE = 0
    UNREADABLE = 1
    EMPTY = 2
    NO_FIX = 3
    POOR_FIX = 4
    OUT_OF_ORDER = 5
    FROZEN = 6
    JUMP = 7


@dataclass(frozen=True)
class Readings:
    """A log's rows in the file's order, before any is held against its neighbours."""

    timed: bool
    """Whether the keys are seconds. Otherwise they are frame numbers."""
    quantity: str
    keys: np.ndarray
    values: np.ndarray
    """Metres, or for fixes longitude + 1j * latitude in degrees."""
    faults: np.ndarray
    doubts: list[str] = field(default_factory=list)
    fixes: np.ndarray | None = None
    """Those that a log gives beside its metres. They serve only the map."""


def parse_in_blocks(
    text: str, ending: str, parse: Callable[[str], np.ndarray], dialect: Hashable
) -> list[np.ndarray]:
    """`parse` of each block of `text`, cut after an `ending`.

    A service reads a growing log again and again, and only its last block has changed by then.
    `dialect` is all that `parse` depends on besides the text.
    """
    global _parsed
    known, fresh, start = _parsed, {}, 0
    blocks: list[np.ndarray] = []
    while start < len(text) or not blocks:
        found = text.find(ending, start + _BLOCK)
        end = len(text) if found < 0 else found + len(ending)
        block, start = text[start:end], end
        key: Hashable = (dialect, len(block), hash(block))
        fresh[key] = known[key] if key in known else parse(block)
        blocks.append(fresh[key])
    _parsed = fresh
    return blocks
