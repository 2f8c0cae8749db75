import pytest

from ocxlib import git_program


def test_the_installed_git_will_do():
    assert git_program.problem() == ""


@pytest.mark.parametrize(("version", "said"), [("2.34.1", "than 2.38"), ("2.9.5", "older"), ("", "not installed")])
def test_an_old_or_missing_git_is_named(tmp_path, monkeypatch, version, said):
    if version:
        (tmp_path / "git").write_text(f"#!/bin/sh\necho git version {version}\n")
        (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert said in git_program.problem()
