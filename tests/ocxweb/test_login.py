"""What `ocx login` makes of an address. The whole sign-in is in tests/end_to_end/test_sign_in.py."""

import pytest
from click.testing import CliRunner

from ocxlib.tools import logins
from ocxlib.tools.client import RemoteClient
from ocxweb.cli.login import login


@pytest.mark.parametrize(
    ("typed", "names_project"),
    [
        ("https://ocx.example.org/projects/shop/runs/?status=failed", True),
        ("ocx.example.org/git/shop.git", True),
        ("<https://ocx.example.org/settings/>", False),
    ],
)
def test_a_projects_address_is_told_that_it_chooses_no_project(typed, names_project, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(RemoteClient, "whose", lambda _: "dev")
    said = CliRunner().invoke(login, [typed, "--with-token"], input="ocx_token").output
    assert logins.load() == {"https://ocx.example.org": "ocx_token"}
    assert ("--project shop." in said) == names_project
    assert "not revoke" not in said
    assert "not revoke" in CliRunner().invoke(login, [typed, "--with-token"], input="ocx_other").output
