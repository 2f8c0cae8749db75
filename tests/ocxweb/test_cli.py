"""The table of the `ocx` command."""

import os
import subprocess

import click
import pytest
from click.testing import CliRunner

from ocxweb.cli import main
from ocxweb.cli.loader import load
from tests.support.stack import OCX


def lazy_commands(group, *above):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from lazy_commands(command, *above, name)
        else:
            yield pytest.param([*above, name], command, id=" ".join([*above, name]))


@pytest.mark.parametrize(("words", "command"), list(lazy_commands(main)))
def test_each_entry_leads_to_a_command(words, command, monkeypatch):
    monkeypatch.setattr(command, "setup", None)  # it would change this process's variables
    assert isinstance(load(command.target), click.Command)
    assert f"{' '.join(words)} [OPTIONS]" in CliRunner().invoke(main, [*words, "--help"]).output


@pytest.mark.parametrize(
    ("prompt", "env"),
    [
        ("café".encode(), {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}),
        (b"caf\xe9", {"LC_ALL": "C.UTF-8"}),
    ],
    ids=["an ASCII locale", "not UTF-8"],
)
def test_an_argument_that_cannot_be_decoded_is_refused(prompt, env):
    done = subprocess.run([OCX, "create", "test", "--prompt", prompt], env=os.environ | env, capture_output=True)
    assert done.returncode == 2
    assert b"set LC_ALL=C.UTF-8" in done.stderr
