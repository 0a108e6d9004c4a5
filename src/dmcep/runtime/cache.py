"""Files that are slow to make and can always be made again: engines and compiled graphs."""

import os
from pathlib import Path

from dmcep.core.files import sha256, write_atomic
from dmcep.core.log import log


def cache_root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DMCEP_CACHE") or base / "dmcep")


def stored(path: Path) -> bytes | None:
    """What `store` wrote, or None if the file is absent or is no longer that."""
    if not path.exists():
        return None
    content, digest = path.read_bytes(), _digest_of(path)
    if digest.exists() and digest.read_bytes() == sha256(content).encode():
        return content
    log.warning("%s is corrupt or was built elsewhere. Building it again.", path)
    return None


def store(path: Path, content: bytes) -> None:
    write_atomic(path, content)
    write_atomic(_digest_of(path), sha256(content).encode())


def keep_newest(folder: Path, pattern: str, count: int) -> None:
    for path in sorted(folder.glob(pattern), key=lambda each: each.stat().st_mtime)[:-count]:
        discard(path)


def discard(path: Path) -> None:
    for each in path, _digest_of(path):
        each.unlink(missing_ok=True)


def _digest_of(path: Path) -> Path:
    return path.with_suffix(".sha256")
