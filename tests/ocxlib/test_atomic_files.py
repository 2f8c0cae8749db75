"""A process that is killed, or a disk that is full, leaves no half-made file for good."""

import os
import subprocess
import sys

import pytest

from ocxlib import atomic_files, paths

_MAKER = """
import pathlib, sys
from ocxlib import atomic_files
with atomic_files.temporary(pathlib.Path(sys.argv[1]), is_folder=sys.argv[2] == "True") as temp:
    (temp / "file" if temp.is_dir() else temp).write_text("half")
    print(temp.name, flush=True)
    input()
"""


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_temporary_file_is_spared_while_its_maker_lives_and_swept_after(tmp_path, is_folder):
    command = [sys.executable, "-c", _MAKER, tmp_path, str(is_folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as maker:
        name = maker.stdout.readline().strip()
        paths.write_privately(tmp_path / "whole", "text")
        assert {path.name for path in tmp_path.iterdir()} == {name, "whole"}
        maker.kill()
    paths.write_privately(tmp_path / "whole", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["whole"]


def test_a_temporary_file_that_is_swept_before_it_is_locked_is_made_again(tmp_path, monkeypatch):
    real_open = os.open

    def open_after_a_sweep(path, flags, *more):
        if flags & os.O_NOFOLLOW:
            monkeypatch.undo()
            atomic_files.sweep(tmp_path)
        return real_open(path, flags, *more)

    monkeypatch.setattr(os, "open", open_after_a_sweep)
    with atomic_files.temporary(tmp_path) as temp:
        assert os.open == real_open
        assert list(tmp_path.iterdir()) == [temp]
        assert temp.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == []
