import shutil

import psutil
import pytest

from ocxlib.fossil import prestarted, push
from ocxlib.fossil.repository import Repository
from tests.support import wait_for
from tests.support.stack import arguments_of, is_alive


def waiting_for_input(repo):
    push.prestart(repo.path, repo.home)
    (process,) = wait_for(
        lambda: [each for each in psutil.Process().children() if str(repo.path) in arguments_of(each)]
    )
    return process


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(prestarted, "_SECONDS", 600)


def test_a_push_takes_the_process_that_waits(each_fossil, repo, patient):
    process = waiting_for_input(repo)
    repo.post("Hello")
    assert [each.text for each in repo.said()] == ["Hello"]
    assert not is_alive(process)


def test_one_that_waits_holds_up_no_other_write(each_fossil, repo, patient):
    process = waiting_for_input(repo)
    repo.fossil("rebuild", repo.path)
    assert is_alive(process)
    repo.post("Hello")
    assert [each.text for each in repo.said()] == ["Hello"]


def test_one_that_is_not_needed_ends(repo):
    process = waiting_for_input(repo)
    wait_for(lambda: not is_alive(process))
    assert repo.post("Hello")


def test_one_that_died_is_passed_over(repo, patient):
    process = waiting_for_input(repo)
    process.kill()
    wait_for(lambda: not is_alive(process))
    repo.post("Hello")
    assert [each.text for each in repo.said()] == ["Hello"]


def test_a_write_goes_to_the_file_that_has_replaced_its_own(repo, tmp_path):
    process = waiting_for_input(repo)
    shutil.copy(repo.path, tmp_path / "copy").replace(repo.path)
    post = repo.draft("Hello").encode()
    with Repository(repo.path) as replaced:
        push.push(replaced, "dev", [post], repo.home)  # it raises unless that file has the post
        assert replaced.value("SELECT count(*) FROM forumpost") == 1
    wait_for(lambda: not is_alive(process))
