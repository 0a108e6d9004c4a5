"""How an ultrasonic flaw detector draws its B-scans."""

import itertools
import math
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from dmcep.core.config import check_range, parse, read_yaml
from dmcep.core.errors import DmcepError

PROBES = "ABCDEFGHI"
"""A to F are 70°, G and H 37°, and I 0°. A, C, E and G look forward, and their partners back."""
MIRRORED = "BADCFEHGI"
ZONES = ("head", "web", "base")
PACKAGED = "gct-8c"
_LEAST_COLOUR_DISTANCE = 30
Rgb = tuple[int, int, int]


@dataclass(frozen=True)
class Instrument:
    width: int
    """Of one image. A wider one is a strip, and is cut into tiles of this width."""
    height: int
    mm_per_px: float
    """Along the rail."""
    background: Rgb
    line_colour: Rgb
    line_rows: tuple[int, int, int]
    """Where the head, the web and the base end."""
    probes: dict[str, Rgb]
    ignored: tuple[Rgb, ...] = ()
    """The colours of rulers, grids and text."""
    speck_px: int = 3
    """Echoes of at most so many 8-connected pixels are noise."""

    def __post_init__(self) -> None:
        check_range(self, 64, 8192, "width", "height")
        check_range(self, 0.01, 100, "mm_per_px")
        check_range(self, 0, 100, "speck_px")
        if sorted(self.probes) != list(PROBES):
            raise ValueError(f"`probes` needs a colour for each of {', '.join(PROBES)}.")
        if not 0 < self.line_rows[0] < self.line_rows[1] < self.line_rows[2] < self.height:
            raise ValueError("`line_rows` must rise, and lie within `height`.")
        if not all(0 <= value <= 255 for colour in self.palette for value in colour):
            raise ValueError("a colour is out of range. Give red, green and blue from 0 to 255.")
        for (first, a), (_, b) in itertools.combinations(enumerate(self.palette), 2):
            if first < len(PROBES) and math.dist(a, b) < _LEAST_COLOUR_DISTANCE:
                raise ValueError(
                    f"probe {PROBES[first]}'s colour {list(a)} cannot be told from {list(b)}. "
                    "Change one of them, on the instrument and here."
                )

    @property
    def palette(self) -> tuple[Rgb, ...]:
        """The probes' colours in order, and then those that are no echo."""
        others = self.background, self.line_colour, *self.ignored
        return (*(self.probes[name] for name in PROBES), *others)

    def zone(self, row: float) -> str:
        return ZONES[sum(row > end for end in self.line_rows[:2])]


def load_instrument(name: str | Path, home: Path = Path()) -> Instrument:
    """A profile's file, counted from `home`, or the name of the packaged one."""
    path = Path(str(files("dmcep") / f"{PACKAGED}.yaml")) if str(name) == PACKAGED else home / name
    if not path.is_file():
        raise DmcepError(f"{path} does not exist. Give an instrument profile, or `{PACKAGED}`.")
    return parse(Instrument, read_yaml(path), path)
