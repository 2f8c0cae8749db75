"""Where `ocx backup` agrees to write."""

import zipfile

from click.testing import CliRunner

from ops import commands
from ops.backup import Written


def test_only_a_backup_is_replaced(server, tmp_path, monkeypatch):
    written, precious, earlier = [], tmp_path / "mine.fossil", tmp_path / "earlier.zip"
    monkeypatch.setattr("ops.backup.set_up_django", lambda: None)
    monkeypatch.setattr(commands, "write", lambda path: written.append(path) or Written(path))
    precious.write_text("history")
    with zipfile.ZipFile(earlier, "w") as archive:
        archive.writestr("backup.json", "{}")
    codes = [
        CliRunner().invoke(commands.backup, ["--replace", str(each)]).exit_code for each in (precious, "-", earlier)
    ]
    assert codes == [1, 1, 0]
    assert written == [earlier]
