"""Close-ups of each sighting. They are the first thing to go when the disk fills."""

import re
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from dmcep.core.files import sha256, sync
from dmcep.service.layout import CAMERAS
from dmcep.service.settings import CAMERA_NAME

FOLDER = "evidence"
STEM = re.compile(rf"({CAMERAS}/{CAMERA_NAME}/)?{FOLDER}/[0-9a-f]{{2}}/[0-9a-f]+")
STREAMS = ("gray", "depth")
WIDE = "wide"
"""The picture of the object among its neighbours."""
_SYNCS_AT_ONCE = 8
"""A file system serves syncs that wait together with one write to its journal."""
_MOST_UNSYNCED = 64
"""Syncing in batches takes a third of the CPU time, and a commit waits for one batch at most."""


class Evidence:
    def __init__(self, run: Path, floor_mb: int) -> None:
        self.run, self.floor_mb = run, floor_mb
        self._syncer = ThreadPoolExecutor(_SYNCS_AT_ONCE)
        self._syncing: list[Future[None]] = []
        self._unsynced: set[Path] = set()
        self._lock = threading.Lock()

    def keep(self, key: str, pictures: Callable[[], dict[str, bytes]]) -> str | None:
        """The stem of the files, or None if there is no room. A restart writes the same files."""
        if shutil.disk_usage(self.run).free < self.floor_mb * 1e6:
            return None
        digest = sha256(key.encode())
        stem = f"{FOLDER}/{digest[:2]}/{digest[2:18]}"
        try:
            (folder := self.run / FOLDER / digest[:2]).mkdir(parents=True, exist_ok=True)
            paths = []
            for stream, picture in pictures().items():
                paths.append(picture_path(self.run, stem, stream))
                paths[-1].write_bytes(picture)
        except OSError:
            return None
        with self._lock:
            self._unsynced.update(paths, (folder, folder.parent, self.run))
            if len(self._unsynced) >= _MOST_UNSYNCED:
                self._start_syncs()
        return stem

    def sync(self) -> None:
        """Wait until the pictures kept so far would survive a power cut.

        One that the disk refuses is passed over: its finding matters more, and is still recorded.
        """
        with self._lock:
            self._start_syncs()
            syncing, self._syncing = self._syncing, []
        wait(syncing)

    def give_up_some(self) -> bool:
        """Delete about one picture in 256. False once there are none left."""
        folder = next((self.run / FOLDER).glob("[0-9a-f][0-9a-f]"), None)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return folder is not None and not folder.exists()

    def _start_syncs(self) -> None:
        paths, self._unsynced = list(self._unsynced), set()
        for first in range(min(len(paths), _SYNCS_AT_ONCE)):
            self._syncing.append(self._syncer.submit(_sync_all, paths[first::_SYNCS_AT_ONCE]))


def picture_path(run: Path, stem: str, stream: str) -> Path:
    return run / f"{stem}-{stream}.jpg"


def picture_files(run: Path, stem: str | None, kinds: Sequence[str] = STREAMS) -> list[Path]:
    """The pictures of `stem` that are there, from the run's folder."""
    if not stem or not STEM.fullmatch(stem):  # A run from elsewhere must not name other files.
        return []
    paths = (picture_path(Path(), stem, kind) for kind in kinds)
    return [path for path in paths if (run / path).is_file()]


def _sync_all(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            sync(path)
