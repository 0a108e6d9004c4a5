"""Small copies of the frames that have findings, for `review --export`, and the latest picture."""

import io
import shutil
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from dmcep.core.files import sha256
from dmcep.core.log import log
from dmcep.vision.images import encode
from dmcep.vision.pixels import viewable
from dmcep.vision.preprocess import Pair

FOLDER, LATEST = "frames", "latest.jpg"
_LATEST_EVERY_S, _LATEST_PX = 1.0, 512


class KeptFrames:
    """Frames are not synced and not compressed: either would cost more than 5% of the rate."""

    def __init__(self, run: Path, limit_mb: float, floor_mb: int) -> None:
        self.run, self.floor_mb = run, floor_mb
        used = sum(path.stat().st_size for path in (run / FOLDER).glob("*.npz"))
        self._room, self._full = limit_mb * 1e6 - used, not limit_mb
        self._lock, self._latest_due_s = threading.Lock(), 0.0

    def keep(self, name: str, checksum: int | None, reduce: Callable[[], Pair]) -> None:
        """A frame that there is no room for is passed over. Its findings are still recorded."""
        # Twice the floor, so that the last of the disk goes to the pictures of the findings.
        if self._full or shutil.disk_usage(self.run).free < 2 * self.floor_mb * 1e6:
            return
        (image, depth), content = reduce(), io.BytesIO()
        np.savez(content, *(x for x in (image, depth) if x is not None))
        path = kept_path(self.run, name, checksum)
        with self._lock:
            # After a restart, the last frames are inspected again.
            self._room -= content.tell() - (path.stat().st_size if path.exists() else 0)
            if self._room < 0:
                if not self._full:
                    log.warning("`kept_frames_mb` is used up, so no more frames are kept.")
                self._full = True
                return
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.getbuffer())

    def show(self, image: np.ndarray) -> None:
        """Replace the picture of the live view, if that is due."""
        with self._lock:
            if time.monotonic() < self._latest_due_s:
                return
            self._latest_due_s = time.monotonic() + _LATEST_EVERY_S
        step = max(max(image.shape[:2]) // _LATEST_PX, 1)
        step = min(step, max(4 * min(image.shape[:2]) // _LATEST_PX, 1))  # A B-scan is a strip.
        picture = encode(viewable(image[::step, ::step]), ".jpg", 80)
        with suppress(OSError):
            (partial := self.run / f".{LATEST}").write_bytes(picture)
            partial.replace(self.run / LATEST)

    def give_up_some(self) -> bool:
        """For a full disk: delete a few frames, and keep no more. False once none is left."""
        self._full = True
        paths = [*islice((self.run / FOLDER).glob("*.npz"), 32)]
        try:
            for path in paths:
                path.unlink()
        except OSError:
            return False
        return bool(paths)


def kept_path(run: Path, name: str, checksum: int | None) -> Path:
    """`name` and `checksum` are the frame's `name` and `image_crc` in the store."""
    return run / FOLDER / f"{sha256(f'{name} {checksum}'.encode())[:20]}.npz"


def read_kept(path: Path) -> Pair | None:
    """None if the frame was not kept, or a power cut has damaged it."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return arrays["arr_0"], arrays.get("arr_1")
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return None
