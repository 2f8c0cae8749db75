import os
import stat
from types import SimpleNamespace

import pytest

from core.mirror import outbox, repository_setup, sync
from core.mirror.models import Artifact, Outgoing, Post
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import administration, program, users, wal_permissions
from tests.support import block
from tests.support.server import Server

LOGINS = ["ocx", "node-local"]


def test_a_write_is_mirrored_before_it_returns(repo, server):
    name = sync.write(server.project, repo.draft("Hello", user="outsider"))
    assert Post.objects.get(artifact__hash=name).artifact.sender == "outsider"
    assert not Outgoing.objects.exists()


def test_writes_that_wait_together_share_a_push(repo, server):
    names = [outbox.add(server.project, repo.draft(f"Post {number}")).hash for number in range(5)]
    server.sync()
    assert len(set(Artifact.objects.filter(hash__in=names).values_list("receipt", flat=True))) == 1


def test_a_crash_after_the_push_writes_nothing_twice(repo, server):
    outbox.add(server.project, repo.draft("Once"))
    assert outbox.send(server.project, repo.repository, set())
    server.sync()
    assert [each.text for each in repo.said()] == ["Once"]
    assert Outgoing.objects.count() == 0


def test_a_busy_fossil_loses_nothing(repo, server, monkeypatch):
    def locked(*_):
        raise Busy("Locked.")

    with monkeypatch.context() as patch:
        patch.setattr(outbox, "push", locked)
        with pytest.raises(Busy, match="do not send it again"):
            sync.write(server.project, repo.draft("Later"))
    server.sync()
    assert [each.text for each in repo.said()] == ["Later"]


def test_a_push_that_is_killed_after_its_work_is_not_reported_as_refused(repo, server, monkeypatch, tmp_path):
    dying = tmp_path / "dying"
    dying.write_text(f'#!/bin/sh\n{program.executable()} "$@"\nkill -KILL $$\n')
    dying.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("OCX_FOSSIL", str(dying))
        with pytest.raises(Busy, match="do not send it again"):
            sync.write(server.project, repo.draft("Once"))
    server.sync()
    assert [each.text for each in repo.said()] == ["Once"]
    assert Outgoing.objects.count() == 0


def test_one_refused_sender_holds_up_no_other(repo, server):
    outbox.add(server.project, repo.draft("Never", user="unknown"))
    sync.write(server.project, repo.draft("Fine"))
    with pytest.raises(OcxError, match="no account"):
        sync.write(server.project, repo.draft("Never", user="unknown2"))
    assert [each.text for each in repo.said()] == ["Fine"]


def test_attaching_adds_only_what_it_says(each_fossil, repo):
    def settings():
        return dict(repo.repository.query("SELECT name, value FROM config"))

    before, people = settings(), users.everyone(repo.repository)
    assert repository_setup.attach(repo.path, LOGINS) == [
        "turned on WAL",
        "added the user ocx",
        "added the user node-local",
    ]
    assert repository_setup.attach(repo.path, LOGINS) == []
    assert {name: value for name, value in settings().items() if not name.startswith("ocx-")} == before
    added = [(user.login, user.capabilities) for user in users.everyone(repo.repository) if user not in people]
    assert added == [("ocx", ""), ("node-local", "go")]


def test_a_login_that_ocx_did_not_create_is_not_adopted(repo):
    repo.fossil("user", "new", "node-local", "Created and used by OCX", "password", "-R", repo.path)
    with pytest.raises(OcxError, match="node-local that OCX did not create"):
        repository_setup.attach(repo.path, LOGINS)
    assert not administration.uses_wal(repo.repository)
    assert not users.find(repo.repository, "ocx")


def test_pages_already_there_count_and_requests_are_history(repo, db):
    repo.pattern("test", command=["true"])
    old, miss = repo.ask(pattern="test"), repo.post(block("rnu"))
    server = Server(repo)
    assert server.run(repo.ask(pattern="test")).plan["command"] == ["true"]
    server.lose_database()
    assert server.run(old) is None
    assert repo.reports(old) == []
    assert repo.explanations(miss) == []


def test_attaching_warns_of_open_code_and_of_developers_who_cannot_post(repo):
    assert repository_setup.warnings(repo.repository) == []
    repo.grant("nobody", "o")
    repo.grant("dev2", "i3")
    open_to_all, unheard = repository_setup.warnings(repo.repository)
    assert "nobody has the capability o" in open_to_all
    assert "held: dev2." in unheard


@pytest.mark.parametrize(
    ("we", "file_mode", "folder_owner", "folder_mode", "works"),
    [
        (0, 0o644, 33, 0o755, True),
        (0, 0o644, 0, 0o755, False),
        (1000, 0o664, 33, 0o775, False),
        (1000, 0o644, 33, 0o775 | stat.S_ISGID, False),
        (1000, 0o664, 33, 0o775 | stat.S_ISGID, True),
    ],
)
def test_wal_must_not_lock_out_the_account_that_serves_it(monkeypatch, we, file_mode, folder_owner, folder_mode, works):
    """Only root could make such files, so their modes are given."""

    def entry(uid, mode):
        return SimpleNamespace(stat=lambda: SimpleNamespace(st_uid=uid, st_gid=33, st_mode=mode))

    path = entry(33, file_mode)
    path.parent = entry(folder_owner, folder_mode)
    monkeypatch.setattr(os, "geteuid", lambda: we)
    monkeypatch.setattr(os, "access", lambda *_: True)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=0))
    monkeypatch.setattr(wal_permissions, "_account", lambda uid: ("www-data", [33]))
    problem = wal_permissions.problem(path)
    assert problem == "" if works else "www-data" in problem and "chgrp" in problem
