"""OCX's server in the test's own process. The test plays the sync worker and the node, step by step."""

import html
import json
import re
import secrets
from html import unescape

from django.apps import apps
from django.forms.models import model_to_dict
from django.test import Client

from core.accounts import tokens
from core.mirror import repository_setup, sync
from core.mirror.models import Finding, Mirrored, Project
from nodes import registry, wire
from ocxlib.protocol.messages import Ended
from ocxlib.site import Site
from ocxweb import tasks
from releases import controller
from runs.models import Run
from tests.support.repo import password

LINES = "".join(f"{number}\n" for number in range(20))


class Server:
    def __init__(self, repo):
        self.repo, self.site = repo, Site()
        self.project = self.attach(repo)
        self.node = self.add_node("local")

    def attach(self, repo):
        self.site.add(repo.path)
        self.site.codes[self.site.projects[-1].name] = repo.repository.project_code
        self.site.save()
        repository_setup.attach(repo.path, registry.logins())
        project = Project.objects.create(name=repo.path.stem)
        sync.catch_up(project)
        return project

    def add_node(self, name, **settings):
        return NodeCalls(registry.add(name, user="ocx", **settings))

    def sync(self):
        for project in Project.attached():
            sync.catch_up(project)

    def sweep(self):
        for project in Project.all_ready():
            tasks.sweep_project(project)
        tasks.sweep_server()
        self.sync()

    def run(self, name):
        self.sync()
        return Run.objects.filter(hash=name).first()

    def refusal(self, name):
        """The note of a request's one answer, which must be a refusal."""
        self.sync()
        (ended,) = self.repo.reports(name)
        assert ended.sender == "ocx"
        assert ended.fields["kind"] == "ended"
        assert ended.fields["outcome"] == "refused"
        return ended.fields["note"]

    def findings(self, name):
        self.sync()
        return list(Finding.objects.filter(artifact=name).values_list("kind", flat=True))

    def _start(self):
        self.sync()
        lease_id = self.node.claim().lease_id
        assert self.node.call("start", lease_id).status_code == 200
        return lease_id

    def begin(self):
        lease_id = self._start()
        self.sync()
        return lease_id

    def carry_out(self, **result):
        """A run so short that it ends before its `started` is mirrored."""
        lease_id = self._start()
        assert self.node.finish(lease_id, **result).status_code == 200
        return lease_id.run

    def keep(self):
        """Plays the web server's controller, until it has nothing to do."""
        self.sync()
        while due := controller.due_requests():
            for request in due.values():
                controller.answer(request)

    def answer(self, request):
        self.keep()
        (answer,) = self.repo.answers(request)
        return answer

    def lose_database(self):
        Project.objects.all().delete()
        self.project = Project.objects.create(name=self.project.name)
        self.sync()
        self.project.refresh_from_db()

    def api(self, login, **limits):
        return Api(tokens.issue(login, **limits))

    def browser(self, login):
        client = Client()
        assert client.post("/sign-in/", {"username": login, "password": password(login)}).status_code == 302
        return client


def mirror():
    """Every mirrored row, without the keys that a database makes up."""
    skipped = ["id", "artifact", "receipt", "due"]
    return {
        model.__name__: sorted(repr(model_to_dict(row, exclude=skipped)) for row in model.objects.all())
        for model in apps.get_models()
        if issubclass(model, Mirrored)
    }


class Api(Client):
    def __init__(self, token):
        super().__init__(headers={"Authorization": f"Bearer {token}"})

    def send(self, tool, headers=None, **arguments):
        return self.post(f"/api/v1/tools/{tool}/", arguments, content_type="application/json", headers=headers)

    def call(self, tool, **arguments):
        response = self.send(tool, **arguments)
        assert response.status_code == 200, response.text
        return response.json()

    def error(self, tool, status, **arguments):
        response = self.send(tool, **arguments)
        assert response.status_code == status, response.text
        assert list(response.json()) == ["code", "detail"], response.text
        return response.json()["detail"]


class NodeCalls:
    def __init__(self, token):
        self.client = Api(token)

    def call(self, name, body=None):
        body = (body or wire.Wire()).model_dump_json()
        return self.client.post(f"/node/v1/{name}", body, content_type="application/json")

    def claim(self):
        response = self.call("claim")
        assert response.status_code == 200, response.content
        return response.json() and wire.Assignment.model_validate_json(response.content)

    def push(self, lease_id, files, **more):
        changes = {path: wire.Change(content=content, mode="") for path, content in files.items()}
        response = self.call("push", wire.Push(lease_id=lease_id, comment="A change", files=changes, **more))
        assert response.status_code == 200, response.content
        return response.json()

    def tool(self, lease_id, name, **arguments):
        """Its status, and its answer or its error."""
        call = wire.ToolCall(lease_id=lease_id, key=secrets.token_hex(8), name=name, arguments=json.dumps(arguments))
        response = self.call("tool", call)
        answer = response.json() if response.status_code == 200 else {"status": response.status_code, "body": ""}
        return answer["status"], json.loads(answer["body"]) if answer["status"] == 200 else answer["body"]

    def beat(self, *lease_ids, problem="", **more):
        return self.call(
            "beat", wire.Beat(lease_ids=list(lease_ids), problem=problem, enforced_by="cgroups", **more)
        ).json()

    def finish(self, lease_id, outcome="succeeded", log=b"done\n", files=None, **fields):
        ended = Ended(run=lease_id.run, outcome=outcome, **fields)
        return self.call("finish", wire.Result(lease_id=lease_id, ended=ended, log=log, files=files or {}))


def finished(server, lease_id, files, **more):
    """Ends a run with these changes, and returns its page's address."""
    server.node.push(lease_id, files, **more)
    server.node.finish(lease_id)
    return f"/projects/demo/runs/{lease_id.run}/"


def change_page(browser, url):
    """The page of the change that a run's page links to. Its branch is proposed if it has none."""
    found = re.search(r'id="(change|propose)"\s+class="button"\s+href="([^"]*)"', browser.get(url).text)
    page = browser.get(html.unescape(found[2]))
    if found[1] == "change":
        return page
    return browser.post("/projects/demo/change/propose/", page.context["typed"], follow=True)


def merge_form(page):
    """Where Merge would post from a change's page, and what."""
    gate = re.search(r'<form id="gate"[^>]* action="([^"]*)".*?name="checkin" value="(\w+)"', page.text, re.DOTALL)
    return gate[1], {"checkin": gate[2], "target": unescape(re.search(r'name="target" value="([^"]*)"', page.text)[1])}


def press_merge(browser, url):
    """From a run's page, through its change's."""
    return browser.post(*merge_form(change_page(browser, url)), follow=True)


def as_shown(browser, url):
    """A form's fields, as a browser would send them untouched."""
    form = browser.get(url).context["form"]
    values = {field.name: field.value() for field in form if field.value() not in (None, False)}
    return {name: str(value).replace("\n", "\r\n") for name, value in values.items()}
