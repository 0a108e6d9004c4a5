import errno
import os
import stat
from pathlib import Path

import pytest

from dmcep.core.errors import DmcepError
from dmcep.core.files import link_atomic, staged_folder, write_atomic


def write(folder, name):
    with staged_folder(folder) as stage:
        (stage / name).write_text(name)


def test_a_failed_write_leaves_the_old_result_and_nothing_else(tmp_path):
    write(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path / "out") as stage:
        (stage / "new").write_text("half")
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["old"]


def test_an_earlier_result_is_replaced_whole(tmp_path):
    write(tmp_path / "out", "old")
    write(tmp_path / "out", "new")
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["new"]


def test_a_users_file_among_ours_is_never_removed(tmp_path):
    write(tmp_path / "out", "old")
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(DmcepError, match=r"notes\.txt"):
        write(tmp_path / "out", "new")
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


@pytest.fixture
def after_power_cut(tmp_path, monkeypatch):
    """Reads a path from a disk that holds only what was synced, as POSIX allows."""
    disk = {}

    def inode(path):
        return os.readlink(path) if path.is_symlink() else path.stat().st_ino  # noqa: PTH115

    def fsync(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        names = {each.name: inode(each) for each in path.iterdir()} if path.is_dir() else None
        disk[inode(path)] = path.read_bytes() if names is None else names

    def read(name):
        found = disk[inode(tmp_path)]
        for part in name.split("/"):
            found = found[part] if isinstance(found[part], str) else disk[found[part]]
        return found

    monkeypatch.setattr(os, "fsync", fsync)
    return read


def test_a_file_and_its_new_folders_survive_a_power_cut(tmp_path, after_power_cut):
    for content in b"old", b"new":
        write_atomic(tmp_path / "a/b/file", content)
        assert after_power_cut("a/b/file") == content


def test_a_staged_folder_and_a_link_survive_a_power_cut(tmp_path, after_power_cut):
    for name in "old", "new":
        with staged_folder(tmp_path / "models/out") as stage:
            (stage / "inner").mkdir()
            (stage / "inner/file").write_text(name)
        assert after_power_cut("models/out/inner/file") == name.encode()
        link_atomic(tmp_path / "models/current", Path(name))
        assert after_power_cut("models/current") == name


def test_a_share_that_cannot_sync_folders_works_and_a_failing_disk_does_not(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    number = errno.EINVAL
    write_atomic(tmp_path / "file", b"x")
    assert (tmp_path / "file").read_bytes() == b"x"
    number = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        write_atomic(tmp_path / "file", b"y")
