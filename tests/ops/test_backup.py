"""What a backup and a restore make of files that are not as they should be."""

import io
import json
import tarfile
import zipfile
from contextlib import suppress

import pytest

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.sandbox.workspace import Workspace
from ops import backup, backup_restore
from releases.host import app_data
from releases.host.spec import Spec
from releases.host.switch_records import Record


@pytest.mark.parametrize("bit", [1, 64])
def test_whichever_byte_is_damaged_a_backup_unpacks_whole_or_is_refused(tmp_path, bit):
    file, key = tmp_path / "backup.zip", tmp_path / "secret-key"
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(key.name, "the key")
        archive.writestr(backup_restore.MANIFEST, json.dumps({"format": 1}))
    whole = file.read_bytes()
    for at in range(len(whole)):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
        key.write_text("not unpacked")
        with suppress(OcxError):
            backup_restore._unpack(file, tmp_path)
            assert key.read_text() == "the key", at


def test_what_an_app_has_made_unreadable_is_named_and_stops_no_backup():
    data, packed = paths.inside("unreadable"), io.BytesIO()
    (data / "closed").mkdir(0)
    (data / "locked").touch(0)
    (data / "open").write_text("kept")
    warnings = app_data.pack(data, packed)
    Workspace(data).remove()
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as tar:
        assert tar.extractfile("open").read() == b"kept"
    assert [line.split()[0] for line in warnings.splitlines()] == ["/data/closed", "/data/locked"]


@pytest.mark.parametrize(
    ("before", "after", "is_named"),
    [("migrating", "migrating", True), ("restoring", "done", True), ("done", "done", False)],
)
def test_a_backup_names_an_app_that_is_switched_meanwhile(server, tmp_path, monkeypatch, before, after, is_named):
    spec = Spec("demo", "switched", "a" * 64, False, "b" * 64, "c" * 64, {})
    Record(request="d" * 64, spec=spec, step=before).save()
    spec.data.mkdir(exist_ok=True)
    (spec.data / "file").touch()
    monkeypatch.setattr(app_data, "pack", lambda *_: Record(request="d" * 64, spec=spec, step=after).save() or "")
    warnings = backup.write(tmp_path / "backup.zip").warnings
    Workspace(spec.data.parent).remove()
    assert any("switched of demo was being switched" in each for each in warnings) == is_named
