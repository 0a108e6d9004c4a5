"""Where the probes had lost contact with the rail, so that an empty picture proves nothing."""

import numpy as np

from dmcep.tasks.bscan.echoes import Echoes
from dmcep.vision.instrument import PROBES, Instrument

_LONGEST_SHADOW_MM = 200
"""Holes, joints and cracks hide the bottom echo too, but not for so long."""
_STEADY_PX = 7


def uncoupled(rails: list[Echoes], lead_px: int, instrument: Instrument) -> list[tuple[int, int]]:
    """The stretches in which a rail has no bottom echo, in columns counted from `lead_px`."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted(span for each in rails for span in _silent(each, lead_px, instrument)):
        first, last = spans.pop() if spans and start < spans[-1][1] else (start, end)
        spans.append((first, max(last, end)))
    return spans


def _silent(echoes: Echoes, lead_px: int, instrument: Instrument) -> list[tuple[int, int]]:
    if not instrument.has("I"):  # Then only a file without any echo shows it.
        return [] if (echoes.x >= lead_px).any() else [(0, echoes.width - lead_px)]
    _, web_end, foot = instrument.line_rows
    heard = (echoes.probe == PROBES.index("I")) & (echoes.y > foot - (foot - web_end) / 4)
    columns = np.unique(echoes.x[heard])
    # Noise lands there too, but not in many columns running.
    steady = columns[:-_STEADY_PX][columns[_STEADY_PX:] - columns[:-_STEADY_PX] <= _STEADY_PX + 1]
    edges = np.concatenate([[0], steady, [echoes.width]]) - lead_px
    long = np.diff(edges) * instrument.mm_per_px > _LONGEST_SHADOW_MM
    spans = zip(edges[:-1][long].tolist(), edges[1:][long].tolist(), strict=True)
    return [(start, end) for start, end in spans if end > 0]
