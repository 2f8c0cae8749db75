"""Every route, fragment and tool, tried as each kind of caller. A route that is not in the table fails the test."""

import zlib

import pytest
from django.apps import apps
from django.test import Client
from django.urls import URLResolver, get_resolver, reverse

from core.accounts import people
from core.tools import registry, restricted_text
from nodes import wire
from releases.models import Release
from runs import badges
from tests.support import block
from tests.support.pipelines import stored_job
from tests.support.repo import Repo
from tests.support.world import a_change, arguments, remember

STRANGER, READER, DEVELOPER, ADMIN, NODE, ELSEWHERE = CALLERS = [
    "stranger",
    "reader",
    "developer",
    "admin",
    "node",
    "elsewhere",
]
EVERYONE, NO_ONE = set(CALLERS), set()
SIGNED_IN = {READER, DEVELOPER, ADMIN, ELSEWHERE}
READERS, DEVELOPERS, ADMINS = {READER, DEVELOPER, ADMIN}, {DEVELOPER, ADMIN}, {ADMIN}

TOOLS = dict.fromkeys(["log", "status", "receipt", "read_comparison"], READERS)
TOOLS |= {"read_pipeline": READERS, "retry": DEVELOPERS}
TOOLS |= dict.fromkeys(["compare", "stop_comparison", "take", "hand_in"], DEVELOPERS)
TOOLS |= dict.fromkeys(["read_thread", "read_ticket", "read_wiki", "read_file", "read_diff"], READERS)
TOOLS |= dict.fromkeys(["create", "run", "stop", "post", "stage", "audit", "read_chat", "read_plan"], DEVELOPERS)
TOOLS |= dict.fromkeys(["search", "read_source", "read_catalogue", "read_attachment", "brain_digest"], READERS)
TOOLS |= {f"brain_{name}": READERS for name in ("search", "preview", "egress_preview", "get", "feedback")}
TOOLS |= dict.fromkeys(["ask", "brain_ingest", "brain_correct", "brain_forget"], DEVELOPERS)
TOOLS |= dict.fromkeys(["propose", "review", "reply_to_comment", "apply_suggestion", "close_change"], DEVELOPERS)
TOOLS |= {"read_change": READERS, "fix_change": DEVELOPERS}

READ = "runs patterns nodes apps releases artifacts threads posts tickets ticket-changes wiki-versions checkins"
RESOURCES = dict.fromkeys([*READ.split(), "tags", "technotes", "attachments", "tasks", "comparisons"], READERS) | {
    "chat-messages": DEVELOPERS,
    "receipts": ADMINS,
}

PAGES = {
    **dict.fromkeys(["healthz", "badge", "sign-in", "manual", "api-schema", "api-docs"], EVERYONE),
    **dict.fromkeys(["overview", "settings", "tools-at-home"], SIGNED_IN),
    **dict.fromkeys(["project", "runs", "run", "run-log", "run-log-part", "run-file", "patterns", "pattern"], READERS),
    **dict.fromkeys(["run-text", "diff"], READERS),
    **dict.fromkeys(["nodes", "tools", "tool", "apps", "app", "app-release", "app-request", "app-enter"], READERS),
    **dict.fromkeys(["tasks", "task", "comparison", "attempts", "comparison-attempts", "comparison-set"], READERS),
    **dict.fromkeys(["catalogue", "search", "source", "pack", "answer"], READERS),
    **dict.fromkeys(
        ["task-new", "task-edit", "task-remove", "pack-new", "pack-edit", "pack-new-upload", "pack-upload"], ADMINS
    ),
    **dict.fromkeys(["job-step", "job-artifacts", "job-artifact"], READERS),
    **dict.fromkeys(["changes", "change", "change-by-id", "change-new", "change-follow"], READERS),
    "pipeline-schema": EVERYONE,
    "pipeline-set-up": ADMINS,
    "memory": DEVELOPERS,
    "usage": DEVELOPERS,
    "run-work": DEVELOPERS,
    "app-history": READERS,
    "app-log": DEVELOPERS,
    "app-new": ADMINS,
    "app-settings": ADMINS,
    **dict.fromkeys(["checkin", "needs-you", "change-gates"], READERS),
    **dict.fromkeys(["pattern-new", "pattern-edit", "pattern-remove", "pattern-secrets", "webhooks"], ADMINS),
    **{f"change-gate-{verb}": ADMINS for verb in ("new", "edit", "remove")},
    **dict.fromkeys(["node-new", "node-edit", "node-remove", "project-new"], ADMINS),
    **dict.fromkeys(["people", "people-invite", "person"], ADMINS),
    **dict.fromkeys(["notifications", "token-approve", "own-password", "own-fossil-password", "own-link"], SIGNED_IN),
    **dict.fromkeys(["own-factor-on", "own-factor-off", "own-recovery-codes"], SIGNED_IN),
    **dict.fromkeys(["own-provider", "own-provider-off"], SIGNED_IN),
    **dict.fromkeys(["sign-in-code", "sign-in-fossil", "sign-out-fossil"], EVERYONE),
    **dict.fromkeys(["invitation", "sign-in-provider-done"], NO_ONE),  # without a link, or a provider's answer
    "tools-in-fossil": NO_ONE,
    "api-nowhere": NO_ONE,
}
FORMS = {
    **dict.fromkeys(["sign-out", "sign-out-admin", "sign-out-token", "sign-in-provider"], EVERYONE),
    **dict.fromkeys(["person-link", "person-factor-off", "person-remove"], ADMINS),
    **dict.fromkeys(["node-pause", "node-resume", "node-token", "webhook-test", "webhook-remove"], ADMINS),
    "needs-you-dismiss": READERS,
    **dict.fromkeys(["run-newest", "comparison-stop", "comparison-set-stop"], DEVELOPERS),
    "token-revoke": SIGNED_IN,
    **dict.fromkeys(
        ["run-create", "run-start", "run-stop", "run-again", "run-reply", "app-stage", "app-retry"],
        DEVELOPERS,
    ),
    **dict.fromkeys(["app-accept", "app-rollback", "app-secret", "pattern-install", "task-from-ticket"], ADMINS),
    **dict.fromkeys(["run-take", "task-compare", "answer-ask", "memory-decide"], DEVELOPERS),
    **dict.fromkeys(["app-reject", "app-delete"], ADMINS),
    **{f"change-{verb}": DEVELOPERS for verb in ("propose", "review", "reply", "resolve", "apply", "checks")},
    "change-fix": READERS,  # then the agent's pattern decides, as tests/changes/test_pages.py shows
    **dict.fromkeys(["change-merge", "change-close", "change-reopen"], DEVELOPERS),
    "pack-approve": ADMINS,
    "pack-remove": ADMINS,
    "task-from-history": ADMINS,
    "tasks-compare": DEVELOPERS,
    "usage-cap": ADMINS,
    **dict.fromkeys(["pattern-secret", "pattern-secret-remove", "pattern-test"], ADMINS),
    "run-retry": DEVELOPERS,
    "run-allow-host": ADMINS,
}
API_READS = {
    **dict.fromkeys(["api", "api-projects-list", "api-tools"], SIGNED_IN),
    **dict.fromkeys(["api-projects-detail", "api-runs-log", "api-runs-artifacts"], READERS),
    **{f"api-{name}-{kind}": who for name, who in RESOURCES.items() for kind in ("list", "detail")},
}
API_READS |= {"metrics": ADMINS, "node-api-wheel": {NODE}}
del API_READS["api-tags-detail"]
API_WRITES = {"api-any-tool": READERS, "api-runs-start": DEVELOPERS, "api-runs-stop": DEVELOPERS, "mcp": SIGNED_IN}
NODE_API = {
    f"node-api-{name}": {NODE}
    for name in ("hello", "beat", "claim", "start", "log", "archive", "finish", "abandon", "tool", "push", "late")
} | {"node-api-join": NO_ONE}
NODE_API |= {f"node-api-{name}": {NODE} for name in ("find_lender", "borrow", "lend", "artifacts")}


def routes(patterns=None, namespace=""):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, f"{each.namespace}:" if each.namespace else namespace)
        else:
            yield f"{namespace}{each.name}", list(each.pattern.regex.groupindex)


def test_the_table_has_every_route_and_tool():
    listed = {
        *PAGES,
        *FORMS,
        *API_READS,
        *API_WRITES,
        *NODE_API,
        "node-api-fossil",
        "node-api-history",  # in tests/end_to_end/test_working_copies.py
        "node-api-inputs",  # in tests/pipelines/test_artifacts.py, which has a job that needs some
        "node-api-release",  # in tests/ops/self_upgrade/test_orders.py, which has a release
        *(f"api-tool-{name}" for name in TOOLS),
    }
    assert {name for name, _ in routes() if not name.startswith(("admin:", "git-"))} == listed
    assert set(TOOLS) == set(registry.all_tools())


@pytest.fixture
def home(tmp_path):
    """The project under test is the second, so that there can be a member of only another one."""
    with Repo(tmp_path / "home.fossil") as home:
        yield home


@pytest.fixture
def server(home, repo, db):
    from tests.support.server import Server

    repo.grant("member", "2jor")
    repo.sql("DELETE FROM user WHERE login = 'dev2'")
    server = Server(home)
    server.repo, server.project = repo, server.attach(repo)
    return server


def is_let_in(response):
    assert response.status_code != 500, response
    to_sign_in = any(
        part in response.get(header, "") for header in ("Location", "HX-Redirect") for part in ("/sign-in/?", "/login/")
    )
    response.getvalue()  # reading a stream to its end closes it
    return response.status_code not in (401, 403, 404) and not to_sign_in


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.slow
def test_who_may_use_what(server, world, caller):
    repo, login = server.repo, {READER: "member", DEVELOPER: "dev", ADMIN: "admin", ELSEWHERE: "dev2"}.get(caller)
    api = server.api(login, memory_write=True) if login else server.node.client if caller == NODE else Client()
    browser = server.browser(login) if login else api
    repo.ask(pattern="test")
    run = server.carry_out(files={"kept": b"x"})
    repo.app("site", serve="cgi", command=["true"], secrets=["KEY"])
    release = Release.objects.get().hash

    job = stored_job(server)
    remember(world, server.api("admin", memory_write=True, project="demo").call)
    server.browser("admin").post("/projects/demo/memory/decide/", {"item": world.item, "act": "promote"})

    def retrieval():
        return (
            api.post("/api/v1/tools/brain_search/", {"query": "marmot", "project": "demo"}, "application/json")
            .json()
            .get("retrieval", "")
        )

    def manual_run():
        return server.run(repo.ask(pattern="test", manual=True)).hash

    def persons_run(taken):
        run = server.run(repo.ask(pattern="person")).hash
        if taken:
            server.api(login if caller in DEVELOPERS else "dev").call("take", run=run, project="demo")
        return run

    ids = {"runs": run, "patterns": "test", "nodes": "local", "apps": "site", "releases": release, "receipts": 1}
    ids |= {"tickets": world.ticket, "ticket-changes": world.change, "wiki-versions": world.page, "chat-messages": 1}
    ids |= {"checkins": world.checkin, "technotes": world.technote, "attachments": world.attachment}
    names = {"pattern": "test", "app-request": world.stage, "api-projects-detail": "demo", "api-any-tool": "Status"}
    ids |= {"tasks": "mend", "comparisons": world.comparison}
    names |= dict.fromkeys(["task", "task-edit", "task-remove", "task-compare", "comparison-set"], "mend")
    names["comparison-set-stop"] = "mend"
    names |= dict.fromkeys(["pack", "pack-edit", "pack-approve", "pack-upload", "pack-remove"], "notes")
    names |= dict.fromkeys(["pattern-edit", "pattern-remove"], "test")
    names |= dict.fromkeys(["change-gate-edit", "change-gate-remove"], "stable")
    names |= {f"node-{verb}": "spare" for verb in ("edit", "remove", "pause", "resume", "token")}
    repo.wiki("branch/stable", block("branch", approvals=1))
    server.browser("admin").post("/projects/demo/new-node/", {"name": "spare"})
    text = restricted_text.store(server.project, run, "Words", sealed=False)[1]
    names["run-text"] = repo.push("dev", text)
    parameters, change = dict(routes()), a_change(repo)

    def url(name):
        values = {
            "project": "demo",
            "app": "site",
            "release": release,
            "number": 0,
            "version": world.page,
            "token": 0,
            "digest": "0" * 64,
            "uid": people.live("dev").uid,
            "name": names.get(name, "status"),
        }
        values["run"] = manual_run() if name in ("run-start", "run-stop") else run
        values["id"] = manual_run() if name in API_WRITES else ids.get(name[4:].rpartition("-")[0], world.thread)
        values |= {"run": persons_run(name == "run-work")} if name in ("run-work", "run-take") else {}
        values |= {"run": job} if name.startswith("job-") else {"run": world.pipeline} if name == "run-retry" else {}
        values |= {"id": job} if name == "api-runs-artifacts" else {}
        values |= {"id": world.comparison} if name.startswith("comparison") else {}
        values |= change if name.startswith("change") else {"id": world.checkin} if name == "checkin" else {}
        address = reverse(name, kwargs={each: values.get(each, "csv") for each in parameters[name]})
        address += f"?branch={change['branch']}&old=trunk&new=trunk" * (name in ("change-new", "change-follow"))
        address += f"?new={world.checkin}" * (name == "diff")
        return badges.url("demo", "test") if name == "badge" else address

    seen = {}
    server.sync()
    for name, who in PAGES.items():
        address = url(name) + "nowhere" * (name == "api-nowhere")
        seen[name], seen[f"{name}, in part"] = (
            (is_let_in(browser.get(address, headers=each)), who) for each in ({}, {"HX-Request": "true"})
        )
    for name, who in API_READS.items():
        seen[name] = is_let_in(api.get(url(name), {"project": "demo"})), who
    for name, who in API_WRITES.items():
        seen[name] = is_let_in(api.post(url(name), {"project": "demo"}, "application/json")), who
    seen["POST runs/"] = (
        is_let_in(api.post("/api/v1/runs/?project=demo", {"pattern": "test"}, "application/json")),
        DEVELOPERS,
    )
    for name, who in NODE_API.items():
        seen[name] = is_let_in(api.post(url(name), wire.Wire().model_dump_json(), "application/json")), who
    pull = api.post(url("node-api-fossil"), b"\0\0\0\1" + zlib.compress(b"\n"), "application/x-fossil")
    seen["node-api-fossil"] = is_let_in(pull), {NODE}
    for name, given in arguments(world, manual_run, persons_run, retrieval).items():
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": name, "arguments": given() | {"project": "demo"}},
        }
        through_mcp = api.post("/mcp", call, "application/json").json().get("result", {}).get("isError") is False
        through_rest = (
            api.post(f"/api/v1/tools/{name}/", given() | {"project": "demo"}, "application/json").status_code == 200
        )
        form = {key: value for key, value in given().items() if key != "limits"}
        through_form = browser.post(f"/projects/demo/tools/{name}/", form).status_code == 200
        seen |= {
            f"{name} by {door}": (grant_access, TOOLS[name])
            for door, grant_access in (("MCP", through_mcp), ("REST", through_rest), ("form", through_form))
        }
    seen |= _admin_site(browser, server)
    form = {"pattern": "test", "release": release, "name": "KEY", "value": "x", "text": "Hi", "ticket": world.ticket}
    form |= {"question": "Why?", "verdict": "comment", **change}
    for name, who in sorted(FORMS.items(), key=lambda each: each[0].startswith("sign-out")):
        seen[name] = is_let_in(browser.post(url(name), form | ({"name": "codex"} if "install" in name else {}))), who
    assert [name for name, (grant_access, who) in seen.items() if grant_access != (caller in who)] == []


def _admin_site(browser, server):
    """No one else gets past its door. An admin can open every list and record, and add or remove only a few kinds."""
    server.api("admin")
    server.repo.pattern("test", "dev", command=["not in force"])
    server.sync()
    may = {
        "add": ("node", "pattern", "app", "task", "branchrule", "project", "person"),
        "delete": ("task", "branchrule", "node", "pattern", "app", "token"),
    }
    seen = {}
    for name, parameters in routes():
        if not name.startswith("admin:") or name in ("admin:None", "admin:login", "admin:logout", "admin:view_on_site"):
            continue
        values, who = {"app_label": "runs"}, ADMINS
        if name.count("_") == 2:
            label, model, action = name.removeprefix("admin:").split("_")
            who = ADMINS if model in may.get(action, [model]) else NO_ONE
            if "object_id" in parameters:
                rows = apps.get_model(label, model).objects.all()
                if not rows.exists():
                    continue
                values["object_id"] = (rows.filter(project="home") if model == "node" else rows).last().pk
        address = reverse(name, kwargs={each: values[each] for each in parameters})
        seen[name] = (
            is_let_in(browser.get(address, {"q": "a"} if name.endswith("list") else {})),
            NO_ONE if "autocomplete" in name else who,
        )
    assert len(seen) > 80
    return seen
