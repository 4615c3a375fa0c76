import os

import pytest

from logitkit.errors import InputError
from logitkit.runtime.files import atomic_write


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), atomic_write(tmp_path / "out") as file:
        file.write(bytes([file.write(b"new") // 0]))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_link_and_the_permissions_survive(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(tmp_path / "pipe") as file:
            file.write(b"new")
        assert reader.read() == b"new"


@pytest.mark.parametrize(("name", "message"), [("", "it is a folder"), ("no/out", "there is no folder")])
def test_a_path_that_cannot_be_written_is_named(tmp_path, name, message):
    with pytest.raises(InputError, match=message), atomic_write(tmp_path / name):
        pass
