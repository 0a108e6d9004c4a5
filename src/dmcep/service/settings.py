"""What `dmcep run --config` states."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from dmcep.core.config import check_range, load_settings
from dmcep.data.synth.track import NAMES
from dmcep.vision.instrument import PACKAGED
from dmcep.vision.spec import Sensor

NO_ADVANCE = "the position needs `metres_per_frame` or a `log`. Add one."


@dataclass(frozen=True)
class SourceSettings:
    raw_size: tuple[int, int] | None = None
    """Width and height of headerless .raw files: 8-bit gray, and little-endian 16-bit depth."""
    name_unit_s: float | None = None
    """If file names are time stamps, the seconds in one unit. Files then pair by time."""
    pair_within_ms: float = 10.0
    patience_s: float = 5.0
    """How long a live frame waits for its partner, or for its file to be finished."""
    stall_s: float = 10.0
    queue: int = 16
    """Pictures that a camera may be ahead by, before more are dropped."""
    depth_shift_px: tuple[int, int] = (0, 0)
    """Moves depth right and down, in the image's pixels, to bring it into register."""
    depth_video: str | None = None
    sensor: Sensor | None = None
    """What the camera's values mean, if it is not the one that the model was trained on."""
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for a camera class."""

    def __post_init__(self) -> None:
        check_range(self, 0, math.inf, "pair_within_ms", "patience_s", "stall_s")
        check_range(self, 2, 4096, "queue")


@dataclass(frozen=True)
class PositionSettings:
    start_m: float = 0.0
    """The chainage at the middle of the first frame, or at the left edge of the first B-scan."""
    direction: Literal["increasing", "decreasing"] = "increasing"
    metres_per_frame: float | None = None
    log: str | None = None
    """An odometer or GNSS log in CSV, in place of `metres_per_frame`."""
    frame_length_m: float | None = None
    """The track that one frame shows. Without it, frames are taken to meet edge to edge."""
    ahead: Literal["bottom", "top", "left", "right"] = "bottom"
    """The edge of the image that faces the way the car travels."""

    def __post_init__(self) -> None:
        check_range(self, -1e8, 1e8, "start_m")
        lengths = ("metres_per_frame", "frame_length_m")
        check_range(self, 1e-3, 1e3, *(name for name in lengths if getattr(self, name) is not None))
        if self.log and self.metres_per_frame:
            raise ValueError("`log` and `metres_per_frame` both give the position. Keep one.")
        if self.log and not self.frame_length_m:
            raise ValueError("`log` needs `frame_length_m`, the track that one frame shows.")
        if not (self.log or self.metres_per_frame) and self.frame_length_m:
            raise ValueError(NO_ADVANCE)


@dataclass(frozen=True)
class RunSettings:
    source: SourceSettings = SourceSettings()
    position: PositionSettings = PositionSettings()
    sound: tuple[str, ...] = NAMES[:1]
    """Classes that are counted, and not listed."""
    disk_floor_mb: int = 500
    """With less free space, no more evidence images are kept."""
    instrument: str | None = None
    """For B-scans in other colours than the model's: their profile."""

    def __post_init__(self) -> None:
        check_range(self, 0, math.inf, "disk_floor_mb")


def load_run_settings(path: Path | None) -> RunSettings:
    """A relative `position.log` or `instrument` counts from the file's own folder."""
    settings = load_settings(RunSettings, path)
    if path and settings.instrument and settings.instrument != PACKAGED:
        settings = replace(settings, instrument=str(path.parent / settings.instrument))
    if not path or not settings.position.log:
        return settings
    log = (path.parent / settings.position.log).resolve()
    return replace(settings, position=replace(settings.position, log=str(log)))
