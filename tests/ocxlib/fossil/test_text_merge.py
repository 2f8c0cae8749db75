"""Merges that must come out as in git, where a wrong result would pass for a clean one."""

import shutil

import pytest

from ocxlib.errors import OcxError
from ocxlib.fossil import text_merge


def functions(*names, audited=""):
    audit = "    audit()\n"
    return "\n".join(f"def {name}():\n    log()\n{audit * (name == audited)}    return 1\n" for name in names).encode()


def test_a_line_stays_in_its_function_though_the_other_side_adds_a_similar_one(tmp_path):
    base, audited = functions("home", "admin"), functions("home", "admin", audited="admin")
    longer, both = functions("home", "admin", "about"), functions("home", "admin", "about", audited="admin")
    assert text_merge.merge(base, audited, longer, tmp_path) == (both, True)
    assert text_merge.merge(base, longer, audited, tmp_path) == (both, True)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(b"", b"1\n2\n3\n"), (b"one\n2\n", b"1\ntwo\n"), (b"1\n2", b"1\n2\n=======\n")]
)
def test_changes_that_touch_conflict(tmp_path, ours, theirs):
    text, is_clean = text_merge.merge(b"1\n2\n", ours, theirs, tmp_path)
    assert not is_clean
    assert text_merge.is_marked(text)


def test_a_git_that_cannot_write_gives_no_result(tmp_path, monkeypatch):
    (tmp_path / "git").write_text(f'#!/bin/sh\nulimit -f 0; trap "" XFSZ; exec {shutil.which("git")} "$@"\n')
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OcxError, match="cannot merge a file"):
        text_merge.merge(b"1\n2\n3\n", b"one\n2\n3\n", b"1\n2\nthree\n", tmp_path)
