"""The dashboard offers a project a pipeline, and one press puts it in place."""

import pytest

from ocxlib.fossil import checkins
from patterns.models import Pattern
from pipelines import first_pipeline
from runs.models import Run
from tests.support.pipelines import claim_all

URL = "/projects/demo/set-up-pipeline/"
PROJECT = {"requirements.txt": "flask\n", "test_app.py": "", "run.sh": ""}


def press(admin):
    return admin.post(URL, {"digest": admin.get(URL).context["offer"].digest}, follow=True)


def test_one_press_checks_the_file_in_makes_the_pattern_and_starts_one_run(repo, server):
    before = repo.commit(PROJECT, modes={"run.sh": "x"})
    server.sync()
    admin = server.browser("admin")
    assert URL in admin.get("/").text
    assert URL not in server.browser("dev").get("/").text
    offer = admin.get(URL).context["offer"]
    for _ in range(2):
        admin.post(URL, {"digest": offer.digest})
    tip = checkins.resolve(repo.repository)
    tree = checkins.tree(repo.repository, tip)
    assert checkins.parent(repo.repository, tip) == before
    assert repo.repository.read(tree.pop(".ocx/ci.yml").hash).decode() == offer.text
    assert tree == checkins.tree(repo.repository, before)
    assert claim_all(server)["python"].plan.limits.network == ["pypi.org:443", "files.pythonhosted.org:443"]
    assert URL not in admin.get("/").text
    server.lose_database()
    assert Run.objects.filter(job="").count() == 1
    repo.commit({**PROJECT, ".ocx/ci.yml": offer.text}, branch="fix")
    assert list(claim_all(server)) == ["python"]


def test_a_file_and_a_pattern_that_are_there_are_kept(repo, server):
    repo.pattern("ci", command=["true"])
    tip = repo.commit({".ocx/ci.yml": "jobs: {mine: {steps: [a]}}"})
    server.sync()
    press(server.browser("admin"))
    assert checkins.resolve(repo.repository) == tip
    assert Pattern.objects.get(name="ci").settings == {"command": ["true"]}
    assert claim_all(server)["mine"].plan.pattern == "ci-2"


@pytest.mark.parametrize(
    ("path", "is_told"), [(".github/workflows/ci.yml", True), (".gitlab-ci.yml", True), ("ci.yml", False)]
)
def test_the_page_says_that_workflows_are_not_read(repo, server, path, is_told):
    repo.commit({"Makefile": "all:\n", path: "jobs: {}\n"})
    server.sync()
    assert ("does not read the project's workflows" in server.browser("admin").get(URL).text) == is_told


def test_only_what_was_shown_is_checked_in(repo, server):
    repo.commit(PROJECT)
    server.sync()
    shown = first_pipeline.offer(server.project)
    tip = repo.commit({"go.mod": "module a\n"})
    assert "has changed since" in server.browser("admin").post(URL, {"digest": shown.digest}, follow=True).text
    assert checkins.resolve(repo.repository) == tip


@pytest.mark.parametrize("cause", ["has forked", "inside a file"])
def test_nothing_is_done_where_the_file_cannot_be_added(repo, server, cause):
    root = checkins.resolve(repo.repository)
    tip = repo.commit({**PROJECT, ".ocx": ""})
    if cause == "has forked":
        tip = repo.commit(PROJECT, branch=root, parent=root)
    server.sync()
    assert cause in press(server.browser("admin")).text
    assert checkins.resolve(repo.repository) == tip
    assert not Pattern.objects.exists()


def test_a_project_of_another_kind_is_told_what_to_do(server):
    admin = server.browser("admin")
    assert URL not in admin.get("/").text
    assert "Check in a file .ocx/ci.yml" in admin.get(URL).text
