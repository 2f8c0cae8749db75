import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ocxlib import paths
from ocxlib.errors import Busy, OcxError
from tests.support import wait_for


def waiters(name):
    inode = (paths.inside("locks") / name).stat().st_ino
    return sum("-> FLOCK" in line and f":{inode} " in line for line in Path("/proc/locks").read_text().splitlines())


def test_a_turn_is_given_up_after_its_time_and_is_not_kept_when_it_comes_late():
    with paths.turn("late"), pytest.raises(Busy, match="the lock late"):
        paths.turn("late", 0.01)
    with paths.turn("late"):
        pass


def test_a_turn_that_was_waited_for_is_held():
    with ThreadPoolExecutor() as threads, paths.turn("awaited"):
        next_one = threads.submit(paths.turn, "awaited")
        wait_for(lambda: waiters("awaited"))
    with next_one.result():
        assert paths.is_locked("locks/awaited")
    assert not paths.is_locked("locks/awaited")


def test_a_lock_that_was_never_taken_is_free_even_if_its_folder_is_missing():
    assert not paths.is_locked("no-such-folder/lock")


@pytest.mark.parametrize("used", ["site.json", "nodes"])
def test_root_may_not_use_the_data_folder_of_another_account(tmp_path, monkeypatch, used):
    (tmp_path / used).touch()
    if not os.geteuid():
        os.chown(tmp_path / used, 1, 1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(paths, "_SQUASHED", -1)  # the tests may run as that account
    monkeypatch.setenv("OCX_DATA", str(tmp_path))
    with pytest.raises(OcxError, match=f"sudo -u {(tmp_path / used).owner()} ocx"):
        paths.data()
