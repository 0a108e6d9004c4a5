"""What `dmcep run --config` states."""

import datetime
import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from dmcep.core.config import check_range, load_settings, read_yaml
from dmcep.core.errors import DmcepError
from dmcep.data.synth.debris import KINDS
from dmcep.data.synth.track import NAMES
from dmcep.vision.instrument import PACKAGED
from dmcep.vision.spec import Sensor

NO_ADVANCE = "the position needs `metres_per_frame` or a `log`. Add one."
GSTREAMER = "gst:"
CAMERA_NAME = r"\w[\w .-]{0,39}"
Edge = Literal["bottom", "top", "left", "right"]
_MOST_CAMERAS = 16
_Section = TypeVar("_Section", "SourceSettings", "PositionSettings")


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
    ahead: Edge = "bottom"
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
class CameraSettings:
    name: str
    source: str
    rail: str
    """The railway's name for the rail that it sees. Trips are compared by it."""
    along_m: float = 0.0
    """How far the middle of its frames lies ahead of the point that `position` places."""
    across_m: float = 0.0
    """How far it lies right of the track's middle, as the car travels."""
    mirrored: bool = False
    """Whether its images show the track as from below."""
    ahead: Edge | None = None
    """This and the rest take the place of the same key under `position` or `source`."""
    frame_length_m: float | None = None
    raw_size: tuple[int, int] | None = None
    depth_shift_px: tuple[int, int] | None = None
    depth_video: str | None = None
    sensor: Sensor | None = None
    options: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(CAMERA_NAME, self.name):
            raise ValueError(
                f"A camera's `name` is {self.name!r:.60}. It becomes a folder's name, so use up to "
                "40 letters, digits, spaces and hyphens."
            )
        if not self.source or not self.rail:
            raise ValueError(f"Camera {self.name!r} has an empty `source` or `rail`. Name it.")
        check_range(self, -100, 100, "along_m")
        check_range(self, -5, 5, "across_m")


@dataclass(frozen=True)
class ClusterRule:
    in_a_row: int
    """So many sleepers in a row, or more, with a faulty fastener on one rail."""
    priority: int

    def __post_init__(self) -> None:
        check_range(self, 2, 1000, "in_a_row")
        check_range(self, 1, 99, "priority")


@dataclass(frozen=True)
class PrioritySettings:
    """1 is the most urgent. The defaults are examples: each railway has its own standard."""

    classes: dict[str, int] = field(
        default_factory=lambda: {
            **dict.fromkeys(("strip_miss", "nut_miss", "tool"), 2),
            **dict.fromkeys(("washer_miss", "foreign_matter"), 4),
        }
    )
    default: int = 3
    clusters: tuple[ClusterRule, ...] = (ClusterRule(2, 2), ClusterRule(3, 1))
    not_fasteners: tuple[str, ...] = KINDS
    """Classes that are no fault of a fastener, and so are in no cluster."""
    pitch_m: float = 0.6
    """The sleepers' spacing, where the model cannot measure it."""

    def __post_init__(self) -> None:
        check_range(self, 1, 99, "default")
        check_range(self, 0.1, 5, "pitch_m")
        for name, priority in self.classes.items():
            if not 1 <= priority <= 99:
                raise ValueError(f"The priority of {name!r} is {priority}. Make it from 1 to 99.")


@dataclass(frozen=True)
class RunSettings:
    source: SourceSettings = SourceSettings()
    position: PositionSettings = PositionSettings()
    sound: tuple[str, ...] = NAMES[:1]
    """Classes that are counted, and not listed."""
    disk_floor_mb: int = 500
    """With less free space, no more evidence images are kept."""
    kept_frames_mb: int = 2000
    """The room for copies of the frames that have findings. 0 keeps none."""
    kept_frames_px: int | None = None
    """Their long side, if it is not to be the network's."""
    instrument: str | None = None
    """For B-scans in other colours than the model's: their profile."""
    cameras: tuple[CameraSettings, ...] = ()
    line: str | None = None
    date: Any = None
    """The day of a recorded trip. It ends up as ISO text, whichever way YAML has read it."""
    priority: PrioritySettings = PrioritySettings()

    def __post_init__(self) -> None:
        check_range(self, 0, math.inf, "disk_floor_mb", "kept_frames_mb")
        if self.kept_frames_px is not None:
            check_range(self, 64, 4096, "kept_frames_px")
        if len(self.cameras) > _MOST_CAMERAS:
            raise ValueError(f"`cameras` lists {len(self.cameras)}. A run takes {_MOST_CAMERAS}.")
        if len({camera.name.casefold() for camera in self.cameras}) < len(self.cameras):
            raise ValueError("Two of `cameras` have the same `name`. Give each its own.")
        for camera in self.cameras:
            _overridden(self.position, camera)
        if self.date is not None:
            try:
                day = datetime.datetime.fromisoformat(str(self.date)).date()
            except ValueError:
                raise ValueError(f"`date` is {self.date!r:.60}. Write it as 2027-01-31.") from None
            object.__setattr__(self, "date", day.isoformat())

    def for_camera(self, camera: CameraSettings | None) -> "RunSettings":
        if camera is None:
            return self
        source, position = _overridden(self.source, camera), _overridden(self.position, camera)
        return replace(self, source=source, position=position)


@dataclass(frozen=True)
class Corrections:
    """What a report may change afterwards. None leaves it as the run has it."""

    position: PositionSettings | None = None
    cameras: tuple[CameraSettings, ...] | None = None
    line: str | None = None
    date: str | None = None
    priority: PrioritySettings | None = None

    def applied_to(self, settings: RunSettings) -> RunSettings:
        try:
            return replace(settings, **{k: v for k, v in vars(self).items() if v is not None})
        except ValueError as error:
            raise DmcepError(f"The corrections do not fit the run's settings: {error}") from error


def load_run_settings(path: Path | None) -> RunSettings:
    """Relative paths count from the file's own folder, except under `source`."""
    settings = load_settings(RunSettings, path)
    if not path:
        return settings
    if settings.instrument and settings.instrument != PACKAGED:
        settings = replace(settings, instrument=_beside(path, settings.instrument))
    cameras = tuple(
        replace(
            camera,
            source=_beside(path, camera.source),
            depth_video=camera.depth_video and _beside(path, camera.depth_video),
        )
        for camera in settings.cameras
    )
    log = settings.position.log and _beside(path, settings.position.log)
    return replace(settings, cameras=cameras, position=replace(settings.position, log=log))


def load_corrections(path: Path | None) -> Corrections:
    """The sections that a settings file states."""
    if not path:
        return Corrections()
    settings, stated = load_run_settings(path), read_yaml(path).keys() & vars(Corrections()).keys()
    return Corrections(**{key: getattr(settings, key) for key in stated})


def _beside(settings_file: Path, source: str) -> str:
    return (
        source if source.startswith(GSTREAMER) else str((settings_file.parent / source).resolve())
    )


def _overridden(section: _Section, camera: CameraSettings) -> _Section:
    own = {k: v for k, v in vars(camera).items() if k in vars(section) and v is not None}
    return replace(section, **own)
