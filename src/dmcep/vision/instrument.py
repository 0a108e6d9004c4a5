"""How an ultrasonic flaw detector draws its B-scans."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from dmcep.core.config import check_range, parse, read_yaml
from dmcep.core.errors import DmcepError

PROBES = "ABCDEFGHI"
"""A to F are 70°, G and H 37°, and I 0°. A, C, E and G look forward, and their partners back."""
MIRRORED = "BADCFEHGI"
ZONES = ("head", "web", "base")
PACKAGED = "gct-8c"
LEAST_COLOUR_DISTANCE = 30
Rgb = tuple[int, int, int]


@dataclass(frozen=True)
class Pane:
    """A part of the picture that shows a rail. Panes of the same rail are laid over each other."""

    x: int
    y: int
    width: int
    rail: str = ""
    height: int | None = None
    """If it shows only some rows of its rail."""
    first_row: int = 0
    """The row of the rail that is its top."""
    probes: dict[str, Rgb] | None = None
    """If its colours are not the profile's."""

    def __post_init__(self) -> None:
        check_range(self, 0, 10**6, "x", "y", "first_row")
        check_range(self, 1, 10**6, "width")


@dataclass(frozen=True)
class Instrument:
    width: int
    """Of one image of a rail. A wider one is a strip, and is cut into tiles of this width."""
    height: int
    mm_per_px: float
    """Along the rail."""
    background: Rgb
    line_colour: Rgb | None
    """None if no line is drawn."""
    line_rows: tuple[int, int, int]
    """Where the head, the web and the base end."""
    probes: dict[str, Rgb]
    """Those that the instrument has. `A2` is a second colour of probe A."""
    ignored: tuple[Rgb, ...] = ()
    """The colours of rulers, grids and text."""
    speck_px: int = 3
    """Echoes of at most so many 8-connected pixels are noise."""
    drawn_rows: tuple[int, ...] | None = None
    """The rows that show `line_colour`, if they are not `line_rows`."""
    soft_edges: bool = False
    """Strokes fade into the background, as after anti-aliasing, scaling or JPEG."""
    picture: tuple[int, int] | None = None
    """The width and height of a picture that has `panes`."""
    panes: tuple[Pane, ...] = ()
    blanked: tuple[tuple[int, int, int, int], ...] = ()
    """Rectangles of the picture that are not read, such as labels: x, y, width and height."""

    def __post_init__(self) -> None:
        check_range(self, 64, 8192, "width")
        check_range(self, 32, 8192, "height")
        check_range(self, 0.01, 100, "mm_per_px")
        check_range(self, 0, 100, "speck_px")
        if not 0 < self.line_rows[0] < self.line_rows[1] < self.line_rows[2] < self.height:
            raise ValueError("`line_rows` must rise, and lie within `height`.")
        if not all(0 <= row < self.height for row in self.lines):
            raise ValueError("`drawn_rows` must lie within `height`.")
        if any(min(each) < 0 for each in self.blanked):
            raise ValueError("`blanked` has a negative number. Give x, y, width and height.")
        for probes in self.probes, *(x.probes for x in self.panes if x.probes is not None):
            self._check_colours(probes)
        if bool(self.panes) != bool(self.picture):
            raise ValueError("`panes` and `picture: [width, height]` go together. Give both.")
        for number, pane in enumerate(self.panes, 1):
            width, height = self.picture or (0, 0)
            rows = self.rows_of(pane)
            if pane.x + pane.width > width or pane.y + len(rows) > height:
                raise ValueError(f"pane {number} reaches beyond `picture`. Correct one of them.")
            if not rows or rows.stop > self.height:
                raise ValueError(f"pane {number}'s `first_row` and `height` must fit in `height`.")
            if pane.width != self.panes[0].width:
                raise ValueError("the panes show the same stretch, so give them the same `width`.")

    def _check_colours(self, probes: dict[str, Rgb]) -> None:
        for name, colour in probes.items():
            if not re.fullmatch(rf"[{PROBES}]\d*", name):
                raise ValueError(
                    f"the colour {list(colour)} is called `{name}`. Give it its probe's letter "
                    "(A to F are 70°, G and H 37°, and I 0°), or move it to `ignored`."
                )
        if not 0 < len(probes) < 100:
            raise ValueError(f"`probes` needs a colour for at least one of {', '.join(PROBES)}.")
        if not all(0 <= x <= 255 for colour in (*probes.values(), *self.no_echoes) for x in colour):
            raise ValueError("a colour is out of range. Give red, green and blue from 0 to 255.")
        # A line may share a probe's colour, since its rows tell it.
        others = [("-", colour) for colour in (self.background, *self.ignored)]
        for (name, a), (other, b) in itertools.product(probes.items(), [*probes.items(), *others]):
            if name[0] != other[0] and math.dist(a, b) < LEAST_COLOUR_DISTANCE:
                raise ValueError(
                    f"probe {name}'s colour {list(a)} cannot be told from {list(b)}. Change one of "
                    "them, on the instrument and here. Text of a probe's colour goes in `blanked`."
                )

    @property
    def no_echoes(self) -> tuple[Rgb, ...]:
        return self.background, self.line_colour or self.background, *self.ignored

    @property
    def palette(self) -> tuple[Rgb, ...]:
        """A colour for each of PROBES, the background's for a missing one, and then `no_echoes`."""
        tables = self.probes, *(pane.probes or {} for pane in self.panes)
        first = {name[0]: x for each in reversed(tables) for name, x in reversed(each.items())}
        return (*(first.get(name, self.background) for name in PROBES), *self.no_echoes)

    def has(self, probe: str) -> bool:
        return self.palette[PROBES.index(probe)] != self.background

    @property
    def lines(self) -> tuple[int, ...]:
        """The rows in which a line is drawn."""
        if self.line_colour is None:
            return ()
        return self.line_rows if self.drawn_rows is None else self.drawn_rows

    @property
    def rails(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(pane.rail for pane in self.panes)) or ("",)

    def rows_of(self, pane: Pane) -> range:
        """The rows of its rail that a pane shows."""
        stop = self.height if pane.height is None else pane.first_row + pane.height
        return range(pane.first_row, stop)

    def only(self, rail: str) -> "Instrument":
        return replace(self, panes=tuple(pane for pane in self.panes if pane.rail == rail))

    def tiled_like(self, other: "Instrument") -> "Instrument":
        """With as much rail in a tile as `other` has. A pane's width is only that of a window."""
        width = round(other.width * other.mm_per_px / self.mm_per_px)
        fits = self.panes and self.width == self.panes[0].width and 64 <= width <= 8192
        return replace(self, width=width) if fits else self

    def zone(self, row: float) -> str:
        return ZONES[sum(row > end for end in self.line_rows[:2])]


def load_instrument(name: str | Path, home: Path = Path()) -> Instrument:
    """A profile's file, counted from `home`, or the name of the packaged one."""
    path = Path(str(files("dmcep") / f"{PACKAGED}.yaml")) if str(name) == PACKAGED else home / name
    if not path.is_file():
        raise DmcepError(f"{path} does not exist. Give an instrument profile, or `{PACKAGED}`.")
    return parse(Instrument, read_yaml(path), path)
