"""Fossil's forms and OCX's writes take turns."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from ocxlib import paths
from ocxlib.errors import Busy
from ocxlib.fossil import administration, http_server, program
from tests.chaos.forms import Person
from tests.support import free_port, services, wait_for
from tests.support.repo import Repo


@pytest.fixture
def person(each_fossil, repo):
    administration.turn_on_wal(repo.repository)
    port = free_port()
    command = [sys.executable, "-I", "-S", http_server.__file__, "127.0.0.1", str(port)]
    command += [program.executable(), "http", repo.path, "--nojail"]
    (repo.home / http_server.OTHERS).mkdir()
    with services.running(command, env=program.environment(repo.home)):
        wait_for(lambda: _listens(port))
        with closing(Person(f"http://127.0.0.1:{port}", "dev")) as person:
            yield person


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def as_a_form(repo):
    return paths.Lock(http_server.turn_file(repo.home, repo.path))


def await_a_waiter(repo):
    def waits(line):
        return "-> FLOCK" in line and f":{http_server.turn_file(repo.home, repo.path).stat().st_ino} " in line

    wait_for(lambda: any(map(waits, Path("/proc/locks").read_text().splitlines())), "someone to wait for a turn")


@pytest.mark.slow
def test_a_form_that_meets_a_long_write_out_of_turn_fails(person, repo):
    with repo.locked():
        assert person.start_thread("Out of turn") == "locked"


@pytest.fixture
def requests_ended(each_fossil, tmp_path, monkeypatch):
    """Counts Fossil's processes that have ended. Name it before `person`."""
    wrapper, ended = tmp_path / "wrapper", tmp_path / "ended"
    wrapper.write_text(f'#!/bin/sh\n{program.executable()} "$@"; code=$?; printf . >>{ended}; exit $code\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("OCX_FOSSIL", str(wrapper))
    return lambda: len(ended.read_text())


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
def test_a_form_that_meets_a_short_write_out_of_turn_is_tried_again(requests_ended, person, repo, encoding):
    """Such as a person's push, or one of Fossil's backoffice."""
    person.headers["Accept-Encoding"] = encoding
    assert person.start_thread("First") == "posted"
    before = requests_ended()
    with ThreadPoolExecutor() as threads, repo.locked():
        posted = threads.submit(person.start_thread, "Second")
        wait_for(lambda: requests_ended() > before, "the first try")
    assert posted.result() == "posted"
    assert [each.text for each in repo.said()] == ["First", "Second"]


def test_a_post_that_quotes_the_error_is_stored_once(person, repo):
    assert person.start_thread("Database error: database is locked") == "posted"
    assert len(repo.said()) == 1


def test_a_form_waits_for_a_write_of_ocxs(person, repo):
    with ThreadPoolExecutor() as threads, program.between_forms(repo.home, repo.path), repo.locked():
        posted = threads.submit(person.start_thread, "In turn " * 20_000)
        await_a_waiter(repo)
    assert posted.result() == "posted"
    assert [each.text[:7] for each in repo.said()] == ["In turn"]


def test_a_push_waits_for_a_form(repo):
    with ThreadPoolExecutor() as threads, as_a_form(repo):
        pushed = threads.submit(repo.post, "Later")
        await_a_waiter(repo)
    assert [each.hash for each in repo.said()] == [pushed.result()]


@pytest.mark.parametrize("form", ["forumajax_save", "attachadd_ajax_post", "wikiajax/save"])
@pytest.mark.parametrize("folder", ["", "other/"])
def test_the_forms_that_scripts_send_wait_for_their_own_repository(person, repo, form, folder):
    """The first two are Fossil 2.29's."""
    with Repo(repo.home / "second.fossil") as other, ThreadPoolExecutor() as threads:
        (repo.home / http_server.OTHERS / "other.fossil").symlink_to(other.path)
        with program.between_forms(repo.home, (theirs := other if folder else repo).path):
            sent = threads.submit(person.post, f"/{folder}{form}", data={"content": "Text"})
            await_a_waiter(theirs)
            assert not sent.done()
        assert sent.result().status_code < 500


def test_one_repositorys_turn_holds_up_no_other(person, repo):
    with Repo(repo.home / "other.fossil") as other, as_a_form(other):
        with program.between_forms(repo.home, repo.path, seconds=0):
            pass
        assert person.start_thread("Meanwhile") == "posted"
        with pytest.raises(Busy, match=r"holds up the writes to other\.fossil"):
            program.between_forms(repo.home, other.path, seconds=0.01)


def test_a_form_under_flock_waits_in_a_fossil_that_ocx_does_not_serve(repo, tmp_path, monkeypatch):
    """As docs/howto/attach-a-repository.md advises."""
    administration.turn_on_wal(repo.repository)
    administration.set_setting(repo.repository, "backoffice-disable", "1")  # it takes no turn, and could meet the form
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'#!/bin/sh\nexec flock {repo.home}/demo.fossil.turn {program.executable()} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("OCX_FOSSIL", str(wrapper))
    with ThreadPoolExecutor() as threads, program.between_forms(repo.home, repo.path), repo.locked():
        sent = threads.submit(repo.web, "dev", "/forume1", title="Hello", content="In turn", submit="Submit")
        await_a_waiter(repo)
    assert " 302 " in sent.result()
    assert [each.text for each in repo.said()] == ["In turn"]


def test_a_form_that_is_sent_slowly_holds_up_no_one(person, repo):
    with socket.create_connection(("127.0.0.1", person.base_url.port)) as slow:
        slow.sendall(b"POST /forume1 HTTP/1.0\r\nContent-Length: 100\r\n\r\ntitle=")
        assert person.start_thread("Meanwhile") == "posted"
        repo.post("Meanwhile too")
    assert len(repo.said()) == 2
