"""An admin allows a blocked host on a run's page."""

import re
from html import unescape

import pytest

from core.mirror import pages
from ocxweb.cli import printer
from patterns.models import Pattern
from runs.models import Run
from tests.support import block
from tests.support.pipelines import ask, claim_all, finish


def blocked_run(server, *hosts, **request):
    server.repo.ask(pattern="test", **request)
    return server.run(server.carry_out(outcome="failed", blocked=list(hosts))).get_absolute_url()


def network(name="test"):
    return Pattern.objects.get(name=name).rules.settings.limits.network


def buttons(page):
    return re.findall(r'name="host"\s+value="([^"]*)"', page.text)


def test_one_press_adds_the_host_and_keeps_the_rest_of_the_page(repo, server):
    fields = {"command": ["true"], "limits": {"seconds": 5, "network": ["a.example.org"]}}
    repo.wiki("run/test", f"Before.\n\n{block('pattern', **fields)}\nAfter.\n")
    url, admin = blocked_run(server, "b.example.org", "c.example.org", "c.example.org:5432"), server.browser("admin")
    repo.pattern("test", "dev", command=["not an admin's"])
    assert buttons(admin.get(url)) == ["b.example.org:443", "c.example.org:5432"]
    assert buttons(server.browser("dev").get(url)) == []
    admin.post(f"{url}allow-host/", {"host": "b.example.org:443"})
    page = admin.post(f"{url}allow-host/", {"host": "b.example.org:443"}, follow=True)
    fields["limits"]["network"].append("b.example.org:443")
    assert Pattern.objects.get().settings == fields
    version = pages.active(server.project, "run/test")
    assert version.artifact.sender == "admin"
    assert re.fullmatch(r"Before\.\n\n```json.*```\n+After\.\n", version.text, re.DOTALL)
    assert buttons(page) == ["c.example.org:5432"]
    assert "again-with-hosts" in page.text
    admin.post(f"{url}again/")
    assert server.node.claim().plan.limits.network == fields["limits"]["network"]


def test_what_cannot_be_listed_or_was_not_blocked_is_not_added(repo, server):
    repo.pattern("test", command=["true"], limits={"network": ["db.example.org:5432"]})
    hosts = ["*:443", "*.org:443", "[secret].example.org", "10.0.0.1:53 (UDP)", "3 more", "<b>", "db.example.org"]
    hosts += ["169.254.0.7:80", "[fe80::1]:80"]
    url, admin = blocked_run(server, *hosts), server.browser("admin")
    assert buttons(page := admin.get(url)) == []
    assert "&lt;b&gt;" in page.text
    for host in (*hosts, "other.example.org:443", ""):
        admin.post(f"{url}allow-host/", {"host": host, "confirmed": "yes"})
    assert network() == ["db.example.org:5432"]


@pytest.mark.parametrize(
    ("host", "settings", "said"),
    [
        ("localhost:6379", {}, "private network"),
        ("10.0.0.5:5432", {}, "private network"),
        ("db.internal:5432", {}, "private network"),
        ("example.org:443", {"secrets": ["KEY"]}, "the secret KEY"),
        ("example.org:443", {"apis": {"URL": {"url": "https://api.test"}}}, "the answers of https://api.test"),
        ("example.org:443", {"homes": ["login"]}, "the home login"),
    ],
)
def test_a_risk_must_be_confirmed(repo, server, host, settings, said):
    repo.pattern("test", command=["true"], **settings)
    url, admin = blocked_run(server, host), server.browser("admin")
    warning = unescape(re.search(r'name="confirmed"\s+value="([^"]*)"', admin.get(url).text)[1])
    assert said in warning
    admin.post(f"{url}allow-host/", {"host": host, "confirmed": "another warning"})
    assert network() == []
    admin.post(f"{url}allow-host/", {"host": host, "confirmed": warning})
    assert network() == [host]


def test_a_request_that_narrows_the_network_is_named_as_the_cause(repo, server):
    repo.pattern("test", command=["true"], limits={"network": ["a.example.org", "b.example.org"]})
    url = blocked_run(server, "b.example.org:443", limits={"network": ["a.example.org"]})
    page = server.browser("admin").get(url)
    assert "of its own" in page.text
    assert "again-with-hosts" not in page.text


def test_a_jobs_host_goes_to_the_pattern_that_it_ran_under(repo, server):
    repo.pattern("publish", jobs_of=["ci"])
    pipeline = ask(server, "jobs: {test: {steps: [a]}, upload: {steps: [b], pattern: publish}}")
    for name, job in claim_all(server).items():
        finish(server, job, "failed", blocked=[f"{name}.example.org:443"])
    url, admin = server.run(pipeline).get_absolute_url(), server.browser("admin")
    assert buttons(admin.get(url)) == ["test.example.org:443", "upload.example.org:443"]
    form = {"host": "upload.example.org:443", "from_pipeline": ""}
    admin.post(f"{url}allow-host/", form)
    assert network("ci") == []
    page = admin.post(f"{Run.objects.get(job='upload').get_absolute_url()}allow-host/", form, follow=True)
    assert page.redirect_chain == [(url, 302)]
    assert network("publish") == ["upload.example.org:443"]
    assert network("ci") == []
    assert "again-with-hosts" in page.text


@pytest.mark.parametrize("tool", ["status", "read_pipeline", "log"])
def test_the_command_line_names_a_blocked_host(server, capsys, tool):
    pipeline = ask(server, "jobs: {test: {steps: [a]}}")
    finish(server, claim_all(server)["test"], "failed", blocked=["files.example.org:443"])
    server.sweep()
    printer.show(server.api("dev").call(tool, run=pipeline))
    assert "files.example.org:443" in "".join(capsys.readouterr())
