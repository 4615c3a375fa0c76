import os
from unittest.mock import Mock

import pytest

import logitkit as lk
from logitkit.runtime.errors import InputError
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


@pytest.mark.parametrize(
    "write",
    [
        lambda model, path: model.save(path),
        lambda model, path: model.report(path),
        lambda model, path: model.odds_ratios().to_csv(path),
        lambda model, path: model.odds_ratios().to_csv(path, sep=";"),
        lambda model, path: model.odds_ratios().to_excel(path),
        lambda model, path: model.describe().to_docx(path),
    ],
)
def test_no_result_replaces_the_data_under_any_of_its_names(write, tmp_path):
    (data := tmp_path / "study.csv").write_text(text := "y,x\n0,1\n1,2\n0,3\n1,5\n0,30\n")
    (link := tmp_path / "other.xlsx").symlink_to(data)
    model = lk.fit("y ~ x", data)
    for path in data, link:
        with pytest.raises(lk.InputError, match=f"{path.name}.*overwrite data"):
            write(model, path)
    assert data.read_text() == text


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can give a file to any group")
@pytest.mark.parametrize("member", [True, False])
def test_a_replaced_file_is_not_opened_to_another_group(member, tmp_path, monkeypatch):
    (path := tmp_path / "model.json").touch()
    os.chown(path, 1234, 4321)
    path.chmod(0o640)
    if not member:
        monkeypatch.setattr(os, "chown", Mock(side_effect=PermissionError))
    with atomic_write(path) as file:
        file.write(b"new")
    status = path.stat()
    wanted = (1234, 4321, 0o640) if member else (0, os.getegid(), 0o600)
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == wanted
