"""What a backup and a restore make of files that are not as they should be."""

import io
import json
import tarfile
import time
import zipfile
from contextlib import suppress
from types import SimpleNamespace

import pytest

from core.mirror.models import Project
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.sandbox.workspace import Workspace
from ops import backup, backup_restore
from releases.host import app_data, switch_records
from releases.host.spec import Spec
from releases.host.switch_records import Record
from tests.support.repo import Repo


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


@pytest.fixture
def switch(server, monkeypatch):
    """Moves an app's switch to a step. Its data, as packed, names the step that it had."""
    spec = Spec("demo", "switched", "a" * 64, False, "b" * 64, "c" * 64, {})
    during_packing = []

    def move(step, *, later=()):
        during_packing.extend(later)
        Record(request="d" * 64, spec=spec, step=step).save()

    def pack(_, target):
        target.write(switch_records.load("demo", "switched").step.encode())
        if during_packing:
            move(during_packing.pop(0))
        return ""

    move("failed")
    spec.data.mkdir(exist_ok=True)
    (spec.data / "file").touch()
    monkeypatch.setattr(app_data, "pack", pack)
    yield move
    Workspace(spec.data.parent).remove()


def step_in(path):
    with zipfile.ZipFile(path) as archive:
        (name,) = [each for each in archive.namelist() if each.endswith("switched/data.tar")]
        return archive.read(name)


def test_a_backup_begins_again_after_a_switch_that_it_met(switch, tmp_path, monkeypatch):
    switch("failed", later=["migrating"])
    monkeypatch.setattr(backup, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: switch("done")))
    with paths.turn("apps"):
        assert backup.write(tmp_path / "backup.zip").warnings == []
    assert step_in(tmp_path / "backup.zip") == b"done"


def test_a_backup_names_a_switch_that_no_app_host_will_finish(switch, tmp_path):
    switch("migrating")
    (warning,) = backup.write(tmp_path / "backup.zip").warnings
    assert "switched of demo was being switched" in warning
    assert step_in(tmp_path / "backup.zip") == b"migrating"


def test_a_backup_does_not_wait_for_the_switch_of_a_detached_project(switch, server, tmp_path):
    switch("migrating")
    with Repo(tmp_path / "other.fossil") as other, paths.turn("apps"):
        server.attach(other)
        server.site.projects.pop(0)
        server.site.save()
        assert backup.write(tmp_path / "backup.zip").warnings == []


def test_a_backup_names_the_switch_of_a_locked_project_and_does_not_wait(repo, switch, tmp_path):
    switch("migrating")
    Project.objects.update(held_up=True)
    with paths.turn("apps"), repo.locked():
        assert "was being switched" in "".join(backup.write(tmp_path / "backup.zip").warnings)


def test_a_backup_waits_for_a_rebuild_to_tell_whether_a_switch_was_answered(switch, tmp_path, monkeypatch):
    switch("done")
    Project.objects.update(ready=False)
    assert "was being switched" in "".join(backup.write(tmp_path / "stopped.zip").warnings)
    rebuilt = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: Project.objects.update(ready=True))
    monkeypatch.setattr(backup, "time", rebuilt)
    with paths.turn("apps"):
        assert backup.write(tmp_path / "backup.zip").warnings == []
    assert Project.objects.get().ready
