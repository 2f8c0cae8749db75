"""A glob that holds several means each of them, wherever it is written."""

import pytest

from core.web.setting_fields import field_for
from ocxlib.protocol import confinement, gate, globs, job_planner, pages, protected_files
from ocxlib.protocol.jobs import Job, Jobs
from ocxlib.protocol.schemas import Invalid


@pytest.mark.parametrize(
    ("glob", "covered", "other"),
    [
        ("*.{py,js}", ["a.py", "src/b.js"], ["a.md"]),
        ("*.{py, js}", ["a.js"], ["a.md"]),
        ("{src,lib/{a,b}}", ["src/x", "lib/b/x"], ["lib/c/x"]),
        ("test_*.py, ./conftest.py", ["test_a.py", "conftest.py"], ["a.py"]),
        ("*.py,*.js", ["a.js"], ["a.md"]),
        ("data,old", ["data,old/x"], ["data/x", "old"]),
        ("{{name}}/[a,b]*", ["{{name}}/a1", "{{name}}/,"], ["name/a1", "b]"]),
        ("*, !*.{md,txt}", ["a.py"], ["a.md", "a.txt"]),
    ],
)
def test_files(glob, covered, other):
    assert list(filter(protected_files.matcher((glob,), False), covered + other)) == covered


def test_branches_and_gates():
    rules = pages.Pattern.read({"command": ["true"], "branches": ["ocx/nightly, trunk", "release-{1,2}"]})
    allowed = [name for name in ("trunk", "release-2", "release-3") if not confinement.why_not(rules, ref(name))]
    assert allowed == ["trunk", "release-2"]
    assert confinement.why_not(rules, ref("trunk", by_run=True))
    assert gate.page_for("dev", ["{main,dev}", "d*v*********"]) == "{main,dev}"
    assert gate.page_for("release-1.2", ["trunk, release-*", "release-1.*"]) == "release-1.*"
    assert globs.matches("Release-1", ["trunk, release-*"], any_case=True)


def ref(branch, **more):
    return confinement.Ref(branch, **more)


def test_a_form_keeps_braces_together():
    field = field_for("paths", pages.Pattern.model_fields["paths"])
    assert field.read("*.{py,js}, docs;a\nb") == ["*.{py,js}", "docs", "a", "b"]


@pytest.mark.parametrize("glob", ["{a,b}" * 40, "{1..99999999999}", "{1..60}*,{1..60}"])
def test_one_that_stands_for_too_many_is_refused(glob):
    with pytest.raises(Invalid, match="1 to 100 globs"):
        pages.Pattern.read({"command": ["true"], "on": [glob]})


@pytest.mark.parametrize("glob", ["{dist,docs}", "docs, dist"])
def test_the_job_that_builds_an_app(glob):
    build = Job.model_construct(name="build", group="build", artifacts=[glob])
    jobs = Jobs.model_construct(jobs=[build, Job.model_construct(name="test", group="test", needs=["build"])])
    assert job_planner.builder(jobs, "dist") is build
