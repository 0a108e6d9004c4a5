"""A folder with images/ and depth/: replayed, or followed while a camera's software fills it."""

import math
import mmap
import os
import re
import time
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.log import log
from dmcep.data.partners import passed_over, unread_type
from dmcep.data.sample import partner_folder
from dmcep.service.frames import Allocate, MissedError, SourceFrame, Stamps
from dmcep.service.naming import capture_order, check_one_camera
from dmcep.service.settings import SourceSettings
from dmcep.service.sources.pairing import Pairer, Slot
from dmcep.vision.images import (
    DEPTH_SUFFIXES,
    files_by_stem,
    has_depth_page,
    in_number_order,
    names_in,
    read_pair,
    read_pixels,
    unmarked,
)
from dmcep.vision.preprocess import Pair
from dmcep.vision.spec import Stream

_SUFFIXES = (*DEPTH_SUFFIXES, ".raw")
_RAW_TYPES = {"image": "u1", "depth": "<u2"}
_TICK_S = 0.2
_SETTLE_S = 0.3
"""A file of its full length may still be filling, if its writer reserved the space first."""
_MOST_WAITING = 10_000
_STAMPED_BYTES = 4096
_CAMERA_CHECK_FILES, _SAMPLES = 16, 8
_MADV_POPULATE_READ = 22
Arrival = tuple[Stream, str]


class FolderSource:
    live = False
    allocate: Allocate | None = None

    def __init__(
        self, root: Path, with_depth: bool, follow: bool, settings: SourceSettings
    ) -> None:
        self.follow, self.settings = follow, settings
        # Either ROOT/images, or one split's folder of images in a data set.
        images = (
            root / "images" if (root / "images").is_dir() or "images" not in root.parts else root
        )
        self.folders: dict[Stream, Path] = {"image": images}
        depth = partner_folder(images, "depth") or root / "depth"
        self.two_pages = with_depth and not names_in(depth) and _has_two_pages(images)
        if with_depth and not self.two_pages:
            self.folders["depth"] = depth
        for folder in self.folders.values():
            if not folder.is_dir():
                raise DmcepError(f"{folder} is not a folder. A source holds images/ and depth/.")
        if not follow and not any(_is_frame(name) for name in names_in(images)):
            raise DmcepError(f"{images} holds no images. Give the folder that holds the frames.")
        for folder in () if follow else self.folders.values():
            files_by_stem(folder, _SUFFIXES)  # Two files of one stem are refused.
        self._check_one_camera(names_in(images), live=False)
        if unread := [path for path in passed_over(images) if not _is_frame(path.name)]:
            log.warning("Files passed over: %d. %s", len(unread), unread_type(unread[0]))

    def samples(self) -> Iterator[Pair]:
        """Some frames from all over the folder, to learn from what the sensor's values mean."""
        slots = list(self._present())
        for slot in slots[:: -(-len(slots) // _SAMPLES) or 1]:
            with suppress(MissedError):
                yield self._frame(slot).load()

    def __iter__(self) -> Iterator[SourceFrame | None]:
        return self._followed() if self.follow else self.listed()

    def listed(self) -> Iterator[SourceFrame]:
        return map(self._frame, self._present())

    def _present(self) -> Iterator[Slot[str]]:
        pairer = Pairer[str](len(self.folders), self.settings, _MOST_WAITING)
        for stream, name in self._scan():
            pairer.add(stream, self._key(name), name, 0, again=True)
            yield from pairer.due(0)
        yield from pairer.due(math.inf)

    def _followed(self) -> Iterator[SourceFrame | None]:
        from inotify_simple import INotify, flags

        pairer = Pairer[str](len(self.folders), self.settings, _MOST_WAITING)
        quiet_since, swept = time.monotonic(), True
        with INotify() as events:
            watched = flags.CLOSE_WRITE | flags.MOVED_TO | flags.CREATE
            streams: dict[int, Stream] = {}
            arrivals: list[Arrival] = []
            recent: deque[str] = deque(maxlen=_CAMERA_CHECK_FILES)
            while True:
                # A watch follows its folder, so one that was made again needs a new watch.
                before, streams = streams, {}
                for stream, path in self.folders.items():
                    with suppress(FileNotFoundError):
                        streams[events.add_watch(path, watched)] = stream
                for stale in before.keys() - streams.keys():
                    with suppress(OSError):
                        events.rm_watch(stale)
                if streams.keys() - before.keys():
                    arrivals = self._scan()
                now = time.monotonic()
                for stream, name in arrivals:
                    pairer.add(stream, self._key(name), name, now, again=True)
                    yield from map(self._frame, pairer.due(-math.inf))
                yield from map(self._frame, pairer.due(now))
                news = events.read(0)
                if not news:
                    yield None
                    news = events.read(round(1000 * _TICK_S))
                arrivals = [
                    (streams[x.wd], x.name)
                    for x in news
                    if x.wd in streams
                    and _is_frame(x.name)
                    # A link is whole as soon as it exists, and is never closed.
                    and (
                        not x.mask & flags.CREATE or _is_link(self.folders[streams[x.wd]] / x.name)
                    )
                ]
                if arrivals:
                    quiet_since, swept = time.monotonic(), False
                    recent.extend(name for stream, name in arrivals if stream == "image")
                    self._check_one_camera(recent)
                # A sweep finds what the kernel's queue lost, and partners that came too late.
                quiet = time.monotonic() - quiet_since > self.settings.patience_s + 2 * _TICK_S
                if (quiet and not swept) or any(x.mask & flags.Q_OVERFLOW for x in news):
                    arrivals, swept = self._scan(), quiet

    def _check_one_camera(self, names: Iterable[str], live: bool = True) -> None:
        folder = self.folders["image"]
        files = {_stem(name): name for name in names if _is_frame(name)}
        check_one_camera(files, lambda stem: _written_s(folder / files[stem]), folder, live)

    def _scan(self) -> list[Arrival]:
        found: list[tuple[str, Stream, str]] = []
        for stream, folder in self.folders.items():
            with suppress(FileNotFoundError):
                found += [(_stem(x), stream, x) for x in names_in(folder) if _is_frame(x)]
        files = {stem: (stream, name) for stem, stream, name in reversed(found)}
        parts = Counter(stem for stem, _, _ in found)
        rank = capture_order(
            () if self.settings.name_unit_s else files,
            lambda stem: _written_s(self.folders[files[stem][0]] / files[stem][1]),
            lambda stem: parts[stem] >= len(self.folders),
        )
        found.sort(key=lambda each: (rank(each[0]), in_number_order(each[0])))
        return [(stream, name) for _, stream, name in found]

    def _key(self, name: str) -> str | float:
        number = re.search(r"\d+(\.\d+)?(?=\D*$)", _stem(name))
        unit_s = self.settings.name_unit_s
        return float(number[0]) * unit_s if unit_s and number else _stem(name)

    def _frame(self, slot: Slot[str]) -> SourceFrame:
        paths = {stream: self.folders[stream] / name for stream, name in slot.parts.items()}
        first = paths.get("image") or paths["depth"]
        depth_name = _text(_stem(paths["depth"].name)) if "depth" in paths else None
        return SourceFrame(
            _text(first.stem if "image" in paths else _stem(first.name)),
            None if isinstance(slot.key, str) else slot.key,
            partial(self._load, paths),
            partial(_stamps, paths) if self.follow else cache(partial(_stamps, paths)),
            lambda: self._read({"image": first})[0],
            _written_s(first),
            depth_name,
        )

    def _load(self, paths: dict[Stream, Path]) -> Pair:
        for stream in self.folders.keys() - paths.keys():
            raise MissedError("unpaired", f"its partner is not in {self.folders[stream]}")
        return self._read(paths | {"depth": paths["image"]} if self.two_pages else paths)

    def _read(self, paths: dict[Stream, Path]) -> Pair:
        give_up_at = time.monotonic() + 2 * self.settings.patience_s
        while True:
            try:
                age_s = math.inf
                if self.follow and time.monotonic() <= give_up_at:
                    age_s = min(abs(time.time() - x.stat().st_mtime) for x in paths.values())
                if age_s > _SETTLE_S:
                    return self._decode_pair(paths)
            except FileNotFoundError as error:
                raise MissedError(
                    "dropped", f"{error.filename} was deleted before its turn"
                ) from None
            except (DmcepError, OSError) as error:
                unfinished = self.follow and not isinstance(error, OSError)
                if not unfinished or age_s > self.settings.patience_s:
                    raise MissedError("unreadable", str(error)) from error
            time.sleep(_TICK_S / 4)

    def _decode_pair(self, paths: dict[Stream, Path]) -> Pair:
        if "depth" in paths and not any(x.suffix.lower() == ".raw" for x in paths.values()):
            return read_pair(paths["image"], paths["depth"])
        pixels = {stream: self._decode(stream, path) for stream, path in paths.items()}
        return pixels["image"], pixels.get("depth")

    def _decode(self, stream: Stream, path: Path) -> np.ndarray:
        if path.suffix.lower() != ".raw":
            return read_pixels(path, stream)
        if not self.settings.raw_size:
            raise DmcepError(f"{path} states no size. Set `source.raw_size` in the --config file.")
        width, height = self.settings.raw_size
        kind = np.dtype(_RAW_TYPES[stream])
        size = width * height * kind.itemsize
        if self.allocate:
            content = _read_into(self.allocate((size,), np.dtype(np.uint8)), path)
        else:  # A camera's software may write a file again, which would pull a mapping from us.
            content = np.fromfile(path, np.uint8) if self.follow else _mapped(path)
        if content.size != size:
            raise DmcepError(f"{path} is not {width}x{height} {kind.name}. Check `raw_size`.")
        return content.view(kind).reshape(height, width)


def _read_into(buffer: np.ndarray, path: Path) -> np.ndarray:
    """`buffer`, or none of it if the file has another length."""
    with path.open("rb") as file:
        fits = file.readinto(buffer.data) == buffer.size and not file.read(1)
    return buffer if fits else buffer[:0]


def _mapped(path: Path) -> np.ndarray:
    """The file's bytes where they lie in the page cache. Copying them costs as much as resizing."""
    with path.open("rb", 0) as file:
        try:
            content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            # It reads the file now, so that a bad disk is an error here and not a SIGBUS later.
            content.madvise(_MADV_POPULATE_READ)
        except (OSError, ValueError):  # Reading names the cause, and works before Linux 5.14.
            return np.fromfile(file, np.uint8)
    return np.frombuffer(content, np.uint8)


def _is_frame(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES) and not name.startswith(".")


def _has_two_pages(folder: Path) -> bool:
    """Whether its frames are TIFFs that hold their own depth."""
    first = min(filter(_is_frame, names_in(folder)), default=None)
    return first is not None and has_depth_page(folder / first)


def _is_link(path: Path) -> bool:
    return path.exists() and (path.is_symlink() or path.stat().st_nlink > 1)


def _stem(name: str) -> str:
    return unmarked(name.rpartition(".")[0])


def _text(name: str) -> str:
    """SQLite takes only valid text, and a file name may be any bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _written_s(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return time.time()


def _stamps(paths: dict[Stream, Path]) -> Stamps:
    image, depth = paths.get("image"), paths.get("depth")
    return file_stamp(image) if image else "", file_stamp(depth) if depth else ""


def file_stamp(path: Path) -> str:
    """From the file's middle, so that it survives copying and costs next to nothing."""
    try:
        with path.open("rb", 0) as file:
            size = file.seek(0, os.SEEK_END)
            return f"{size}-{zlib.crc32(os.pread(file.fileno(), _STAMPED_BYTES, size // 2)):08x}"
    except OSError:
        return ""
