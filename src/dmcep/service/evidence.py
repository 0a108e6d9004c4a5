"""Close-ups of each sighting. They are the first thing to go when the disk fills."""

import re
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from dmcep.core.files import make_folder, sha256, sync
from dmcep.service.layout import CAMERAS
from dmcep.service.settings import CAMERA_NAME

FOLDER = "evidence"
STEM = re.compile(rf"({CAMERAS}/{CAMERA_NAME}/)?{FOLDER}/[0-9a-f]{{2}}/[0-9a-f]+")
STREAMS = ("gray", "depth")
WIDE = "wide"
"""The picture of the object among its neighbours."""
_SYNCS_AT_ONCE = 8
"""A file system serves syncs that wait together with one write to its journal."""


class Evidence:
    def __init__(self, run: Path, floor_mb: int) -> None:
        self.run, self.floor_mb = run, floor_mb
        self._syncer = ThreadPoolExecutor(_SYNCS_AT_ONCE)
        self._syncing: deque[Future[None]] = deque()

    def keep(self, key: str, pictures: Callable[[], dict[str, bytes]]) -> str | None:
        """The stem of the files, or None if there is no room. A restart writes the same files."""
        if shutil.disk_usage(self.run).free < self.floor_mb * 1e6:
            return None
        digest = sha256(key.encode())
        stem = f"{FOLDER}/{digest[:2]}/{digest[2:18]}"
        try:
            make_folder(folder := (self.run / stem).parent)
            paths = []
            for stream, picture in pictures().items():
                paths.append(picture_path(self.run, stem, stream))
                paths[-1].write_bytes(picture)
        except OSError:
            return None
        self._syncing.append(self._syncer.submit(_sync_all, *paths, folder))
        return stem

    def sync(self) -> None:
        """Wait until the pictures kept so far would survive a power cut.

        One that the disk refuses is passed over: its finding matters more, and is still recorded.
        """
        wait([self._syncing.popleft() for _ in range(len(self._syncing))])

    def give_up_some(self) -> bool:
        """Delete about one picture in 256. False once there are none left."""
        folder = next((self.run / FOLDER).glob("[0-9a-f][0-9a-f]"), None)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return folder is not None and not folder.exists()


def picture_path(run: Path, stem: str, stream: str) -> Path:
    return run / f"{stem}-{stream}.jpg"


def picture_files(run: Path, stem: str | None, kinds: Sequence[str] = STREAMS) -> list[Path]:
    """The pictures of `stem` that are there, from the run's folder."""
    if not stem or not STEM.fullmatch(stem):  # A run from elsewhere must not name other files.
        return []
    paths = (picture_path(Path(), stem, kind) for kind in kinds)
    return [path for path in paths if (run / path).is_file()]


def _sync_all(*paths: Path) -> None:
    for path in paths:
        sync(path)
