import os
import time
from urllib.parse import urlencode

from django.test import Client

from ocxlib import job_artifacts
from ops import cleanup
from tests.support.pipelines import ask, claim_all, finish, tar_of

FILE = "jobs: {build: {steps: [make], artifacts: [dist]}, other: {steps: [x]}, use: {needs: build, steps: [x]}}"
FILES = {"dist/a é.html": b"<script>", "dist/b": b"b" * 200_000}


def fetch(client, assignment, digest):
    return client.get(f"/node/v1/artifacts/{digest}?{urlencode(assignment.lease_id.model_dump())}")


def test_only_a_job_that_needs_them_gets_them_and_fossil_does_not(server):
    ask(server, FILE)
    first = claim_all(server)
    finish(server, first["build"], files=FILES)
    use = claim_all(server)["use"]
    (digest,) = use.plan.inputs
    assert fetch(server.node.client, use, digest).getvalue() == tar_of(FILES)
    assert fetch(server.node.client, first["other"], digest).status_code == 403
    assert fetch(server.add_node("another").client, use, digest).status_code == 410
    assert [fetch(each, use, digest).status_code for each in (Client(), server.api("admin"))] == [401, 401]
    assert server.repo.repository.value("SELECT max(size) FROM blob") < 100_000
    address = f"/node/v1/artifacts?{urlencode(use.lease_id.model_dump())}"
    assert server.node.client.post(address, tar_of(FILES), "application/x-tar").status_code == 413


def test_people_and_programs_download_them(server):
    ask(server, FILE)
    job = finish(server, claim_all(server)["build"], files=FILES)
    browser, page = server.browser("dev"), f"/projects/demo/runs/{job}/"
    assert "dist/a é.html" in browser.get(page).text
    assert browser.get(f"{page}artifacts/").getvalue() == tar_of(FILES)
    assert server.api("dev").get(f"/api/v1/runs/{job}/artifacts/").getvalue() == tar_of(FILES)
    for number, content in enumerate(FILES.values()):
        response = browser.get(f"{page}artifacts/{number}/")
        assert response.getvalue() == content
        assert response["Content-Disposition"].startswith("attachment")
    assert browser.get(f"{page}artifacts/2/").status_code == 404


def age(days):
    for path in job_artifacts.folder_of("demo").iterdir():
        os.utime(path, (time.time() - days * 86400,) * 2)


def test_old_ones_are_removed_and_a_retry_makes_them_again(server):
    pipeline = ask(server, FILE)
    first = claim_all(server)
    job = finish(server, first["build"], files=FILES)
    finish(server, first["other"])
    finish(server, claim_all(server)["use"], "failed")
    age(29)
    cleanup.clear()
    assert "dist/b" in server.browser("dev").get(f"/projects/demo/runs/{job}/").text
    age(31)
    cleanup.clear()
    assert "were cleaned up" in server.browser("dev").get(f"/projects/demo/runs/{job}/").text
    server.api("dev").call("retry", run=pipeline)
    assert list(claim_all(server)) == ["build"]


def test_the_store_is_bounded(server, settings):
    ask(server, FILE)
    finish(server, claim_all(server)["build"], files=FILES)
    age(1)
    settings.ARTIFACT_MB = 0.1
    cleanup.clear()
    assert list(job_artifacts.folder_of("demo").iterdir()) == []


def test_the_last_jobs_come_last_also_if_an_earlier_job_stored_the_same(server):
    ask(server, "jobs: {make: {matrix: {v: [a, b, c]}, steps: [x], artifacts: f}, use: {needs: make, steps: [x]}}")
    jobs = claim_all(server)
    for name, content in {"a": b"same", "b": b"other", "c": b"same"}.items():
        finish(server, jobs[f"make ({name})"], files={"f": content})
    use = claim_all(server)["use"]
    given = [fetch(server.node.client, use, digest).getvalue() for digest in use.plan.inputs]
    assert given == [tar_of({"f": b"other"}), tar_of({"f": b"same"})]
