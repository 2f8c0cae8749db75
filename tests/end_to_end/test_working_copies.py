"""A pattern's `history`, in real containers."""

import tarfile

import pytest

from tests.gitbridge.support import Git
from tests.support import wait_for
from tests.support.repo import Repo


@pytest.fixture(scope="module")
def shop(_shared, tmp_path_factory):
    """Imported from git. Its main branch is one commit past a tag, and has a rival that no run on it may see."""
    source = Git.new(tmp_path_factory.mktemp("forge") / "shop")
    source.commit({"a": "1\n", "run.sh": "", "ci.yml": "jobs: {one: {steps: [git describe --dirty]}}"}, "First")
    source("tag", "-a", "-m", "The first", "v1.0")
    source.sign(source.submodule("vendor/lib", "1" * 40))
    source("tag", "v9", source.branch("rival", {"a": "the rival's answer\n"}))
    assert _shared.ocx("project", "import", source.path).returncode == 0
    home = _shared.repo
    with Repo(_shared.data / "projects/shop.fossil", create=False) as _shared.repo:
        _shared.repo.post("A private word", "admin")
        yield source
    _shared.repo = home


def printed(stack, script, **settings):
    stack.repo.pattern("look", command=["sh", "-ec", script], **settings)
    run = stack.repo.ask("admin", pattern="look")
    assert stack.ended(run)["outcome"] == "succeeded", (stack.ended(run), stack.printed(run))
    return stack.printed(run)


def test_git_sees_the_sources_history_and_no_other_branch(stack, shop):
    script = "git describe --dirty; git status --short; git branch --show-current; git fsck; git tag"
    script += "; echo 2 >a; git diff -U0 | tail -n 2"
    assert printed(stack, script, history="git").splitlines() == [shop("describe"), "main", "v1.0", "-1", "+2"]
    assert "rival" not in printed(stack, "git cat-file --batch-all-objects --batch | tr -cd a-z", history="git")
    since_main = "git log --format=%H origin/main..; git describe --tags"
    assert printed(stack, since_main, history="git", checkout="rival").split() == [shop("rev-parse", "rival"), "v9"]
    assert printed(stack, "ls -A") == "a\nci.yml\nrun.sh\n"


def test_fossil_sees_the_ancestors_and_nothing_else(stack, shop):
    edit = "touch -r a /tmp/then; echo 2 >a; touch -r /tmp/then a"  # as within the second of the checkout
    script = f"fossil changes; fossil extras; fossil describe; {edit}; fossil diff | grep '^[-+][0-9]'"
    described, *diff = printed(stack, script, history="fossil").splitlines()
    assert described == f"v1.0-1-{stack.repo.tip('main')[:10]}"
    assert diff == ["-1", "+2"]
    everything = printed(stack, "fossil deconstruct /tmp >/dev/null; cat /tmp/??/*", history="fossil")
    assert "C First" in everything
    assert [word for word in ("rival", "private", "run/look") if word in everything] == []


def test_a_job_and_an_agents_trial_have_it_and_nothing_that_is_kept_holds_it(stack, shop):
    repo = stack.repo
    repo.pattern("ci", pipeline="ci.yml", history="git", ask=["admins", "agent-a"])
    assert stack.ended(repo.ask("admin", pattern="ci"))["outcome"] == "succeeded"
    script = "echo 2 >a; git commit -qam Mine; echo 3 >a; ocx trial ci"
    assert f"{shop('describe')}-dirty" in printed(stack, script, history="git", user="agent-a", keep=["**/HEAD", "a"])
    (ended,) = (each.fields for each in repo.said() if each.fields.get("result"))
    assert list(repo.tree(ended["result"])) == ["a", "ci.yml", "run.sh"]
    assert [each["name"] for each in ended["files"]] == ["a"]
    repo.pattern("build", command=["sh", "-c", "git describe >version"], history="git")
    repo.app("site", build="build")
    request = repo.stage("site", "admin")
    wait_for(lambda: repo.answers(request), "the release")
    (archive,) = stack.data.glob("releases/shop/*.tar")
    with tarfile.open(archive) as tar:
        assert tar.getnames() == ["a", "ci.yml", "run.sh", "version"]
