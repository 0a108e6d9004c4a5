import pytest

from dmcep.core.errors import DmcepError
from dmcep.core.files import staged_folder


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
