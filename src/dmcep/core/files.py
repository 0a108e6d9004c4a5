"""Atomic writes: a reader sees the old result or the new one, never a part."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dmcep.core.errors import DmcepError

# Lists what dmcep wrote into a folder, so that replacing the folder never costs a user's file.
_INVENTORY = ".dmcep-files"


def write_atomic(path: Path, content: bytes) -> None:
    """Replace `path` with `content` in one step that survives a power cut."""
    make_folder(path.parent)
    partial = _beside(path, "partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def link_atomic(link: Path, target: Path) -> None:
    """Point the symbolic link `link` at `target`, in one step that survives a power cut."""
    partial = _beside(link, "partial")
    partial.unlink(missing_ok=True)  # Left by a power cut: process ids repeat after a reboot.
    partial.symlink_to(target)
    partial.replace(link)
    sync(link.parent)


def make_folder(folder: Path) -> None:
    """`mkdir -p` that survives a power cut."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        sync(each.parent)


def sync(path: Path) -> None:
    """Write a file's content to the disk, or a folder's names: syncing a file leaves its name."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Network shares may have no way to sync a folder, and a drop folder cannot be opened.
        if error.errno not in (errno.EINVAL, errno.EACCES):
            raise


def write_json(path: Path, value: object) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False).encode())


def check_size(path: Path, limit_mb: int) -> None:
    if (size := path.stat().st_size) > limit_mb * 1e6:
        raise DmcepError(
            f"{path} has {size / 1e6:.0f} MB, and the limit for its kind is {limit_mb} MB. "
            "Check that it is the right file."
        )


def read_limited(path: Path, limit_mb: int) -> bytes:
    check_size(path, limit_mb)
    return path.read_bytes()


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_replaceable(folder: Path) -> None:
    """Raise if `folder` holds anything that `staged_folder` did not put there."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise DmcepError(f"{folder} is a file, but the output is a folder. Choose another --out.")
    inventory = folder / _INVENTORY
    ours = json.loads(inventory.read_bytes()) if inventory.exists() else []
    if foreign := sorted(set(_files(folder)) - set(ours)):
        raise DmcepError(
            f"{folder} holds {foreign[0]}, which this command did not write and will not "
            "replace. Move it away, or choose another --out."
        )


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` if the block succeeds."""
    check_replaceable(folder)
    folder = folder.resolve()
    stage, old = _beside(folder, "partial"), _beside(folder, "old")
    shutil.rmtree(stage, ignore_errors=True)  # As in `link_atomic`.
    make_folder(stage)
    try:
        yield stage
        for path in stage.rglob("*"):
            if not path.is_symlink():
                sync(path)
        write_json(stage / _INVENTORY, _files(stage))
        check_replaceable(folder)
        if folder.exists():
            shutil.rmtree(old, ignore_errors=True)
            folder.rename(old)
        stage.rename(folder)
        sync(folder.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _beside(path: Path, state: str) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.{state}")


def _files(folder: Path) -> list[str]:
    return sorted(
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if not path.is_dir() and path.name != _INVENTORY
    )
