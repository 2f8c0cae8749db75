"""Fossil's forms and OCX's writes take turns."""

import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from ocxlib.fossil import administration, http_server, program
from tests.chaos.forms import Person
from tests.support import free_port, services, wait_for


@pytest.fixture
def person(each_fossil, repo):
    administration.turn_on_wal(repo.repository)
    port = free_port()
    command = [sys.executable, "-I", "-S", http_server.__file__, "127.0.0.1", str(port)]
    command += [program.executable(), "http", repo.path, "--nojail"]
    with services.running(command, env=program.environment(repo.home)):
        wait_for(lambda: _listens(port))
        with closing(Person(f"http://127.0.0.1:{port}", "dev")) as person:
            yield person


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def writing(repo):
    with closing(sqlite3.connect(repo.path, isolation_level=None, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def await_a_waiter(repo):
    def waits(line):
        return "-> FLOCK" in line and f":{repo.home.stat().st_ino} " in line

    wait_for(lambda: any(map(waits, Path("/proc/locks").read_text().splitlines())), "someone to wait for a turn")


@pytest.mark.slow
def test_a_form_that_meets_a_write_out_of_turn_fails(person, repo):
    with writing(repo):
        assert person.start_thread("Out of turn") == "locked"


def test_a_form_waits_for_a_write_of_ocxs(person, repo):
    with ThreadPoolExecutor() as threads, http_server.turn(repo.home, alone=False), writing(repo):
        posted = threads.submit(person.start_thread, "In turn " * 20_000)
        await_a_waiter(repo)
    assert posted.result() == "posted"
    assert [each.text[:7] for each in repo.said()] == ["In turn"]


def test_a_push_waits_for_a_form(repo):
    with ThreadPoolExecutor() as threads, http_server.turn(repo.home, alone=True):
        pushed = threads.submit(repo.post, "Later")
        await_a_waiter(repo)
    assert [each.hash for each in repo.said()] == [pushed.result()]


def test_a_form_that_is_sent_slowly_holds_up_no_one(person, repo):
    with socket.create_connection(("127.0.0.1", person.base_url.port)) as slow:
        slow.sendall(b"POST /forume1 HTTP/1.0\r\nContent-Length: 100\r\n\r\ntitle=")
        assert person.start_thread("Meanwhile") == "posted"
        repo.post("Meanwhile too")
    assert len(repo.said()) == 2
