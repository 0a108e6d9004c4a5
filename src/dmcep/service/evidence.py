"""Close-ups of each sighting. They are the first thing to go when the disk fills."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from dmcep.core.files import sha256

FOLDER = "evidence"
STEM = re.compile(rf"{FOLDER}/[0-9a-f]{{2}}/[0-9a-f]+")
STREAMS = ("gray", "depth")


class Evidence:
    def __init__(self, run: Path, floor_mb: int) -> None:
        self.run, self.floor_mb = run, floor_mb

    def keep(self, key: str, pictures: Callable[[], list[bytes]]) -> str | None:
        """The stem of the files, or None if there is no room. A restart writes the same files."""
        if shutil.disk_usage(self.run).free < self.floor_mb * 1e6:
            return None
        digest = sha256(key.encode())
        stem = f"{FOLDER}/{digest[:2]}/{digest[2:18]}"
        try:
            (self.run / stem).parent.mkdir(parents=True, exist_ok=True)
            for stream, picture in zip(STREAMS, pictures(), strict=False):
                picture_path(self.run, stem, stream).write_bytes(picture)
        except OSError:
            return None
        return stem

    def give_up_some(self) -> bool:
        """Delete about one picture in 256. False once there are none left."""
        folder = next((self.run / FOLDER).glob("[0-9a-f][0-9a-f]"), None)
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return folder is not None and not folder.exists()


def picture_path(run: Path, stem: str, stream: str) -> Path:
    return run / f"{stem}-{stream}.jpg"
