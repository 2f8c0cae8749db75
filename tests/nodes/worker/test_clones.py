"""A pull that broke off is not taken for a whole one, after which a run would be refused for a missing file."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from nodes.wire import Source
from nodes.worker import clones
from nodes.worker.client import Unreachable
from nodes.worker.clones import Clone
from ocxlib.errors import OcxError

_OK = b"HTTP/1.0 200 OK\r\nContent-Type: application/x-fossil\r\nContent-Length: "
ANSWERS = {
    "503": b"HTTP/1.0 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n",
    "truncated": _OK + b"500\r\n\r\nab",
    "HTML": _OK + b"9\r\n\r\n<p>bad</p",
}


@pytest.mark.parametrize("said", ANSWERS)
def test_a_pull_that_broke_off_fails(each_fossil, repo, said):
    repo.grant("ocx", "s")  # as in a clone

    def answer():
        with listener.accept()[0] as connection:
            connection.sendall(ANSWERS[said])
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(1 << 16):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(30)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threads.submit(answer)
        with pytest.raises(OcxError, match=said) as raised:
            Clone(repo.home, Source(project="demo", code="demo", url=url, login="a", password="b")).update()
    assert isinstance(raised.value, Unreachable) == (said != "HTML"), "only an outage is worth another try"


def update(repo, port, verb):
    repo.grant("ocx", "s")
    code, url = "demo" if verb == "pull" else "new", f"http://127.0.0.1:{port}"
    Clone(repo.home, Source(project="demo", code=code, url=url, login="a", password="b")).update()


@pytest.mark.parametrize("verb", ["pull", "clone"])
def test_a_server_that_is_down_is_an_outage(each_fossil, repo, verb):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unreachable, match=verb):
            update(repo, closed.getsockname()[1], verb)


@pytest.mark.parametrize("verb", ["pull", "clone"])
def test_a_silent_server_is_given_up(each_fossil, repo, monkeypatch, verb):
    monkeypatch.setattr(clones, "_IDLE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(clones.Stalled, match=f"{verb}.* got nothing"):
        update(repo, silent.getsockname()[1], verb)


def test_a_damaged_clone_is_discarded_though_another_slot_has_pulled_into_it(repo):
    clone = Clone(repo.home, Source(project="demo", code="copy", url="", login="", password=""))
    clone.path.write_text("damaged")
    made_at = clone.made_at()
    os.utime(clone.path, (1, 1))
    clone.discard(made_at + 1)
    assert clone.path.exists(), "another slot has made it again"
    clone.discard(made_at)
    assert not clone.path.exists()
