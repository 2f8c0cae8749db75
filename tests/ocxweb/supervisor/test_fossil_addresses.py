"""A project keeps its addresses on Fossil's port when others are added."""

import socket
from contextlib import ExitStack, suppress

import httpx
import pytest

from ocxlib.site import Site
from ocxweb.supervisor import services as supervisor_services
from tests.support import free_port, services, wait_for
from tests.support.dashboard import fetch
from tests.support.repo import Repo


@pytest.fixture
def serve(each_fossil, repo):
    """Adds a repository, and serves them all as `ocx up` does."""
    site, running = Site(fossil_port=free_port()), ExitStack()

    def answers():
        with suppress(httpx.TransportError):
            return fetch(f"http://127.0.0.1:{site.fossil_port}/login")

    def serve(added):
        running.close()
        added.grant("nobody", "2gjor")
        site.add(added.path)
        (service,) = supervisor_services.fossil_server(site)
        running.enter_context(services.running(service.command, env=service.env))
        wait_for(answers)
        return site

    with running:
        yield serve


def test_old_links_and_clones_still_reach_the_first_project(serve, repo, tmp_path):
    ticket, _ = repo.ticket(title="An old fault")
    old = serve(repo).fossil_url("demo")
    repo.fossil("clone", "--no-open", old, tmp_path / "clone.fossil")
    with Repo(tmp_path / "second.fossil") as second:
        other, _ = second.ticket(title="Another fault")
        site = serve(second)
    assert "An old fault" in fetch(f"{old}/tktview/{ticket}").text
    assert "An old fault" in fetch(f"{old}/demo/tktview/{ticket}").text
    assert "Another fault" in fetch(f"{site.fossil_url('second')}/tktview/{other}").text
    assert site.fossil_url("demo") == old
    page = repo.wiki("Later", "A later page")
    repo.fossil("pull", "-R", tmp_path / "clone.fossil")
    assert b"A later page" in repo.fossil("artifact", page, "-R", tmp_path / "clone.fossil")
    repo.fossil("clone", "--no-open", site.fossil_url("second"), tmp_path / "other.fossil")
    assert other.encode() in repo.fossil("ticket", "show", "0", "-R", tmp_path / "other.fossil")

    with socket.create_connection(("127.0.0.1", site.fossil_port)) as slow, slow.makefile("rb") as answer:
        slow.sendall(b"GET /sec")
        fetch(f"{old}/login")
        slow.sendall(f"ond/tktview/{other} HTTP/1.0\r\n\r\n".encode())
        assert b"Another fault" in answer.read()


def test_a_project_named_like_one_of_fossils_pages_does_not_hide_that_page(serve, repo, tmp_path):
    repo.wiki("Notes", "In the first")
    old = serve(repo).fossil_url("demo")
    with Repo(tmp_path / "wiki.fossil") as second:
        second.wiki("Notes", "In the second")
        site = serve(second)
    assert "In the first" in fetch(f"{old}/wiki?name=Notes").text
    assert "In the second" in fetch(f"{site.fossil_url('wiki')}/wiki?name=Notes").text
