"""Pipelines in real containers, and their pages in a browser."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.dashboard import fetch, sign_in
from tests.support.stack import marker, sleepers

REPORT = """<testsuites><testsuite name="s">
<testcase classname="shop" name="test_ok"/><testcase classname="shop" name="test_later"><skipped/></testcase>
<testcase classname="shop" name="test_total"><failure message="3 != 4">Traceback &lt;here&gt;</failure></testcase>
</testsuite></testsuites>"""
BUILD = """
jobs:
  build:
    matrix: {part: ["a", "b; touch /tmp/injected $(touch /tmp/injected)"]}
    services:
      db: {run: "sleep 0.2; touch /tmp/up; sleep 600", ready: "test -e /tmp/up"}
    steps:
      - test -e /tmp/up && test ! -e /tmp/injected
      - mkdir dist && echo "$MATRIX_PART on $OCX_BRANCH" > "dist/${MATRIX_PART:0:1}" && chmod +x dist/*
    artifacts: [dist]
  join:
    needs: build
    steps: ["test -x dist/a", "cat dist/a dist/b | tee dist/index.html"]
    artifacts: [dist/index.html]
"""
FAILING = """
jobs:
  lint: {steps: [echo clean]}
  test:
    steps:
      - name: Prepare
        run: echo prepared
      - cp junit.xml report.xml; echo "about to fail"; false | cat; echo unreached
      - echo never
    reports: report.xml
  deploy: {needs: [lint, test], steps: [echo never]}
"""


def ask(stack, name, text, branch="trunk", **files):
    stack.repo.pattern(name, pipeline="ci.yml")
    checkin = stack.repo.commit({"ci.yml": text, **files}, branch=branch)
    return stack.repo.ask(pattern=name, checkout=checkin)


def jobs(stack, pipeline):
    rows = stack.query("SELECT job, hash FROM runs_run WHERE cause = ? AND job != ''", pipeline)
    return dict(rows)


def test_services_steps_and_artifacts(stack):
    pipeline = ask(stack, "build", BUILD, branch="x$(touch /tmp/injected)")
    assert stack.ended(pipeline)["note"] == "Jobs: 3 succeeded."
    joined = jobs(stack, pipeline)["join"]
    assert "b; touch /tmp/injected $(touch /tmp/injected) on x$(touch /tmp/injected)\n" in stack.printed(joined)
    assert len(stack.ended(joined)["steps"]) == 2


def test_a_job_with_hosts_reaches_its_own_service_over_http(stack):
    text = """
    jobs:
      a:
        services:
          web: {run: sleep 0.5; python3 -m http.server 8123, ready: "curl -s localhost:8123"}
        steps:
          - curl -fsS localhost:8123/page
          - python3 -m http.server 8124 >/dev/null 2>&1 & until curl -fs 127.0.0.1:8124/page; do sleep 0.1; done
    """
    stack.repo.pattern("web", pipeline="ci.yml", limits={"network": ["unused.test"]})
    pipeline = stack.repo.ask(pattern="web", checkout=stack.repo.commit({"ci.yml": text, "page": "Served"}))
    assert stack.ended(pipeline)["outcome"] == "succeeded", stack.printed(pipeline)
    job = jobs(stack, pipeline)["a"]
    assert stack.printed(job).count("Served") == 2
    assert "blocked" not in stack.ended(job)


def test_a_service_that_dies_is_named_with_its_output(stack):
    pipeline = ask(stack, "db", "jobs: {a: {services: {db: {run: echo no room; exit 3, ready: 'false'}}, steps: [x]}}")
    assert stack.ended(pipeline)["outcome"] == "failed"
    assert "no room\n\nService db ended with an error" in stack.printed(pipeline)


def test_a_step_that_fills_the_cache_is_skipped_until_it_or_the_key_changes(stack):
    def printed(lock, word, key="lock"):
        steps = f"[{{run: 'mkdir -p deps; echo {word}-$(cat lock) >deps/a', skip_if_cached: true}}, cat deps/a]"
        text = f"jobs: {{a: {{cache: {{paths: deps, key: {key}}}, steps: {steps}}}}}"
        pipeline = ask(stack, "cached", text, lock=lock)
        assert stack.ended(pipeline)["outcome"] == "succeeded"
        log = stack.printed(jobs(stack, pipeline)["a"])
        assert f"\n{word}-{lock}\n" in log
        return log

    skipped = ["Skipped, because" in printed(*each) for each in (("1", "a"), ("1", "a"), ("2", "a"), ("2", "b"))]
    assert skipped == [False, True, False, False]
    printed("3", "b", key="misspelt")
    assert "No step is skipped." in printed("4", "b", key="misspelt")


def test_stop_ends_its_containers(stack):
    mark = marker()
    pipeline = ask(stack, "long", f"jobs: {{a: {{matrix: {{n: [1, 2, 3, 4, 5]}}, steps: [sleep {mark}]}}}}")
    wait_for(lambda: sleepers(mark))
    stack.repo.tell("stop", pipeline)
    assert stack.ended(pipeline)["outcome"] == "stopped"
    assert not sleepers(mark)


def test_it_builds_an_app(stack, admin):
    stack.repo.pattern("site", pipeline="ci.yml")
    stack.repo.app("site", build="site", folder="dist")
    text = "jobs: {make: {steps: ['mkdir dist; echo built > dist/index.html'], artifacts: dist}, lint: {steps: 'true'}}"
    admin.ship("site", {"ci.yml": text})
    assert fetch(admin.url("site")).text == "built\n"


def test_a_trial_runs_it_in_a_checkout_and_for_an_agent(stack, tmp_path):
    stack.repo.pattern("tried", pipeline="ci.yml")
    stack.repo.pattern("agent", command=["ocx", "trial", "tried"], user="agent-a")
    stack.repo.commit({"ci.yml": FAILING, "junit.xml": REPORT})
    printed = stack.printed(stack.repo.ask(pattern="agent"))
    assert "about to fail" in printed
    assert "deploy: skipped, because it needs test." in printed
    (tmp_path / "ci.yml").write_text(BUILD + "  publish: {needs: join, pattern: keys, steps: [x]}\n")
    tried = stack.ocx("run", "--trial", "tried", "--json", cwd=tmp_path)
    assert json.loads(tried.stdout)["ok"], tried.stderr
    assert "a on \nb; touch" in tried.stderr
    assert "publish: skipped" in tried.stderr
    (tmp_path / "ci.yml").write_text("jobs:\n  a: {step: x}")
    tried = stack.ocx("run", "--trial", "tried", cwd=tmp_path)
    assert tried.returncode
    assert "ci.yml, line 2" in tried.stderr


def test_a_trial_in_a_folder_of_a_clone_takes_the_whole_clone(stack, tmp_path):
    stack.repo.pattern("tried", command=["cat", "top"])
    for folder in (".git", "inner"):
        (tmp_path / folder).mkdir()
    (tmp_path / ".git/config").write_text(f'[remote "origin"]\n\turl = {stack.url}/git/{stack.repo.path.stem}.git\n')
    (tmp_path / "top").write_text("at the top")
    tried = stack.ocx("run", "--trial", "tried", cwd=tmp_path / "inner")
    assert tried.stdout == "at the top", tried.stderr
    assert "no checkout" not in tried.stderr


def test_a_person_finds_the_failure_and_runs_it_again(stack, page):
    pipeline = ask(stack, "ci", FAILING, **{"junit.xml": REPORT})
    sign_in(page, stack)
    page.goto(f"{stack.url}/projects/demo/runs/{pipeline}/")
    expect(page.locator("#state")).to_contain_text("Jobs: 1 failed, 1 succeeded, 1 skipped.")
    expect(page.locator(".graph .need")).to_have_count(2)
    expect(page.locator("#tests")).to_contain_text("1 failed, 1 passed, 1 skipped")
    expect(page.locator("#tests pre")).to_have_text("Traceback <here>")
    page.locator(".graph [data-status=failed]").click()
    expect(page.locator("#state")).to_contain_text("Step 2")
    expect(page.locator("#step-2 .log")).to_have_text("about to fail")
    expect(page.locator("#step-1 .log")).to_be_hidden()
    page.get_by_text("Prepare").first.click()
    expect(page.locator("#step-1 .log")).to_have_text("prepared")
    page.click("#pipeline")
    page.click("#retry")
    expect(page.locator("#earlier")).to_be_visible()
    expect(page.locator("#state")).to_contain_text("Jobs: 1 failed")
    assert list(jobs(stack, page.url.split("/")[-2])) == ["test"]


def test_an_admin_allows_the_host_that_a_job_could_not_reach(stack, page):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # A container sees which hosts were blocked once it has a network.
        stack.repo.pattern("reach", pipeline="ci.yml", limits={"network": ["localhost:1"]})
        step = f"curl -sS --noproxy '' -o /dev/null http://127.0.0.1:{server.server_port}/"
        stack.repo.commit({"ci.yml": json.dumps({"jobs": {"a": {"steps": [step + " -w '%{http_code}' | grep 501"]}}})})
        sign_in(page, stack, "admin")
        page.goto(f"{stack.url}/projects/demo/runs/{stack.repo.ask(pattern='reach')}/")
        expect(page.locator("#state")).to_contain_text("Jobs: 1 failed")
        page.get_by_label("I accept that").check()
        page.locator("button[name=host]").click()
        page.click("#again-with-hosts")
        expect(page.locator("#state")).to_contain_text("Jobs: 1 succeeded")
        server.shutdown()
