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
from ops import backup_restore
from releases.host import app_data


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
