import os

import pytest

from ocxlib.fossil.repository import Missing, Repository
from ocxlib.sandbox import checkout_cache, workspace
from ocxlib.sandbox.workspace import Workspace

_FIRST = {"-n": "dash", "a/b/c": "deep", "run": "#!/bin/sh", "link": "a", "same": "same"}
_MODES = {"run": "x", "link": "l"}


def listing(top):
    return {
        str(path.relative_to(top)): (
            path.lstat().st_mode,
            path.lstat().st_uid,
            path.readlink() if path.is_symlink() else path.is_file() and (path.read_text(), path.stat().st_nlink),
        )
        for path in top.rglob("*")
    }


@pytest.fixture
def check_out(repo, tmp_path, monkeypatch):
    """Checks a copy from the cache against a plain checkout. Returns its folder, and how many files were unpacked."""
    monkeypatch.setattr(workspace, "FEWEST_FILES", 1)
    read, unpacked = Repository.read, []
    monkeypatch.setattr(Repository, "read", lambda self, name: unpacked.append(name) or read(self, name))

    def both(checkin):
        plain, copied = (Workspace(tmp_path / os.urandom(8).hex()) for _ in "ab")
        unpacked.clear()
        copied.create()
        copied.check_out(repo.repository, checkin, 10, checkouts=tmp_path / "checkouts")
        count = len(unpacked) - 1  # the manifest
        plain.create()
        plain.check_out(repo.repository, checkin, 10)
        assert listing(copied.src) == listing(plain.src)
        return copied.src, count

    return both


def test_only_what_differs_is_unpacked_and_no_run_changes_what_a_later_one_finds(repo, check_out):
    first = repo.commit(_FIRST, modes=_MODES)
    second = repo.commit({"a": "a file now", "run": "#!/bin/sh", "link/in": "a folder now", "same": "same"})
    src, count = check_out(first)
    assert count == 5
    with (src / "same").open("a") as file:
        file.write(", and changed")
    (src / "run").chmod(0)
    (src / "a/left").touch()
    assert [check_out(each)[1] for each in (first, second, first)] == [0, 3, 4]


def test_a_cache_that_was_cut_short_or_outlived_a_boot_is_made_afresh(repo, check_out, monkeypatch, tmp_path):
    first = repo.commit(_FIRST, modes=_MODES)
    check_out(first)
    with monkeypatch.context() as broken:
        broken.setattr(Workspace, "put", lambda *_: repo.repository.read("0" * 64))
        with pytest.raises(Missing):
            check_out(repo.commit({"other": "file"}))
    assert check_out(first)[1] == 5
    (tmp_path / "boot").write_text("another")
    monkeypatch.setattr(checkout_cache, "_BOOT", tmp_path / "boot")
    assert check_out(first)[1] == 5
