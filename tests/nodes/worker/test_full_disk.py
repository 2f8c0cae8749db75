"""A node whose disk is full leaves the runs to the others, and a server whose disk is full says so."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from nodes import wire
from nodes.worker import slot
from nodes.worker.context import NodeContext
from nodes.worker.log_file import LogFile
from nodes.worker.spool import SpoolEntry
from ocxlib import disks, paths
from ocxlib.protocol.messages import Ended


@pytest.mark.parametrize(("blocks", "files", "takes"), [(0, 5000, False), (9000, 0, False), (9000, 5000, True)])
def test_it_claims_only_while_it_has_room(monkeypatch, blocks, files, takes):
    context, claims = NodeContext("full", "http://127.0.0.1", "token"), []
    disk = os.statvfs_result((4096, 4096, 10_000, blocks, blocks, 10_000, files, files, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    monkeypatch.setattr(context.client, "claim", lambda: claims.append(1))
    slot.take_runs(context)
    assert bool(claims) == takes
    assert ("is full" not in context.disk_problem()) == takes


def test_a_spool_entry_that_cannot_be_written_leaves_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", refuse)
    with pytest.raises(OSError, match="No space"):
        SpoolEntry.create(tmp_path, wire.LeaseId(project="demo", run="a" * 64, claim="b" * 32))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("is_followed", [False, True])
def test_on_a_low_disk_only_a_sessions_long_log_is_still_written(tmp_path, monkeypatch, is_followed):
    monkeypatch.setattr(disks, "is_low", lambda *_: True)
    log = LogFile(tmp_path / "log")
    log.is_followed = is_followed
    for chunk in (b"y" * (2 << 20), b"\n", b"The end of a turn"):
        log.write(chunk)
    assert (tmp_path / "log").read_bytes().endswith(b"a turn") == is_followed


def test_a_log_that_the_server_had_no_room_for_is_shown_with_its_end(repo, server, monkeypatch):
    run, part = repo.shell("yes"), b"y\n" * (1 << 18)
    lease_id = server.begin()
    monkeypatch.setattr(disks, "is_low", lambda *_: True)
    for offset in range(0, 8 * len(part), len(part)):
        answer = server.node.call("log", wire.Output(lease_id=lease_id, offset=offset, data=part))
        assert answer.json()["offset"] == offset + len(part)
    assert (paths.inside("logs/demo") / f"{run}.log").stat().st_size == 3 * len(part)
    server.node.call("finish", wire.Result(lease_id=lease_id, ended=Ended(run=run, outcome="failed"), log=b"The end"))
    assert server.browser("dev").get(f"/projects/demo/runs/{run}/log/").getvalue() == b"The end"


def test_a_server_with_a_full_disk_says_so_and_takes_the_output_later(repo, server):
    run = repo.shell("true")
    output = wire.Output(lease_id=server.begin(), offset=0, data=b"Hello")
    log = paths.inside("logs/demo") / f"{run}.log"
    log.symlink_to("/dev/full")
    refused = server.node.call("log", output)
    log.unlink()
    assert refused.status_code == 503
    assert "No space left" in refused.text
    assert server.node.call("log", output).json()["offset"] == 5


def test_a_node_whose_folder_was_made_again_can_be_told_to_stop():
    context = NodeContext("again", "http://127.0.0.1", "token")
    context.closing.clear()
    shutil.rmtree(context.folder)
    context.folder.mkdir()
    context.closing.set("was removed")
    context.closing.set("is stopping")
    assert context.closing.why == "was removed"


def test_it_claims_nothing_while_its_folder_is_read_only(monkeypatch):
    context = NodeContext("unwritable", "http://127.0.0.1", "token")
    assert context.takes_runs()
    monkeypatch.setattr(os, "access", lambda path, _: path != context.spool)  # only root could mount it so
    assert not context.takes_runs()
    assert "cannot be written" in context.disk_problem()
