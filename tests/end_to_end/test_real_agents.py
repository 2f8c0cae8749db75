"""The library's agents with their vendors' own programs, from npm. They run only in containers, against a mock."""

import json
import platform
import re

import pytest

from ocxlib.fossil import checkins
from tests.support import as_read, block, wait_for
from tests.support.dashboard import Dashboard
from tests.support.mirror import Mirror
from tests.support.model_apis import KEY, TOKENS, ModelApis
from tests.support.repo import Repo
from tests.support.stack import Stack

FILES = {"size.txt": "small\n", "AGENTS.md": "Never mention marmalade.\n", "CLAUDE.md": "Be brief.\n"}
SYSTEM = "linux-" + {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
BINARIES = {"claude": ["{name}-{system}@{version}"], "codex": ["{name}@{version}-{system}"], "gemini": []}
"""The packages that npm chooses for this machine, beside the one that the pattern names."""


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with (
        Mirror(folder) as mirror,
        ModelApis() as models,
        Repo(folder / "demo.fossil") as repo,
        Stack(folder, repo) as stack,
    ):
        repo.commit(FILES)
        repo.pattern("test", command=["grep", "-Hv", "small", "size.txt"], on=["trunk"])
        stack.mirror, stack.models = mirror, models
        yield stack.start()


class Agent:
    """As the library installs it, but for where its packages and its API are."""

    def __init__(self, stack, admin, name):
        self.stack, self.admin, self.name = stack, admin, name
        admin.post("/projects/demo/install-pattern/", name=name)
        ((text,),) = stack.query("SELECT settings FROM patterns_pattern WHERE name = ?", name)
        self.settings, mirror = json.loads(text), stack.mirror
        package, version = re.search(r"(\S+)@(\d+\.\d+\.\d+)$", self.settings["install"]["run"]).groups()
        binaries = [each.format(name=package, version=version, system=SYSTEM) for each in BINARIES[name]]
        mirror.npm_pack(f"{package}@{version}", *binaries)
        self.settings["install"] |= {"env": mirror.env, "network": [mirror.host]}
        self.settings["limits"]["network"] = [mirror.host]  # only with a host listed are the others noted as blocked
        (self.api,) = self.settings["apis"].values()
        self.api["url"] = stack.models.url
        self.change()

    def change(self, **settings):
        version = self.stack.repo.pattern(self.name, **self.settings | settings)
        wait_for(lambda: self.stack.query("SELECT 1 FROM patterns_pattern WHERE version = ?", version))

    def type_key(self, key):
        form = {"pattern": self.name, "name": self.api["secret"], "value": key, "nodes": "local"}
        assert self.admin.post("/projects/demo/pattern-secret/", **form).status_code == 302

    def ended(self, run):
        wait_for(lambda: self.stack.repo.reports(run, "ended"), "its end", 600)
        return self.stack.ended(run)

    def run_caused_by(self, post):
        def requests():
            said = self.stack.repo.said()
            return [
                each for each in said if (each.fields.get("cause"), each.fields.get("pattern")) == (post, self.name)
            ]

        return wait_for(requests)[0].hash


@pytest.fixture(scope="module", params=BINARIES)
def agent(request, _shared):
    with Dashboard(_shared) as admin:
        yield Agent(_shared, admin, request.param)


def test_it_edits_tries_replies_and_takes_a_review(stack, agent):
    repo, models = stack.repo, stack.models
    agent.type_key(KEY)
    places = "/proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ /tmp /src"
    texts = f"'{KEY[:-1]}[{KEY[-1]}]' 'OCX_RU[N]'"  # the brackets keep the command from finding itself
    search = f"for text in {texts}; do grep -rqs $text {places} && echo found || echo absent; done"
    models.play(
        ("shell", f"{search}; touch /opt/program/more; git log -1 --format=by-%an"),
        ("edit", "size.txt", "small", "tiny"),
        ("ocx", "trial", {}),
        ("say", "It is **tiny** now."),
    )
    run = agent.run_caused_by(repo.post(f"@{agent.name} Make it tiny"))
    ended = agent.ended(run)
    assert ended["outcome"] == "succeeded", stack.printed(run) if "log" in ended else ended
    assert "blocked" not in ended
    assert repo.tree(ended["result"]) == repo.tree(repo.tip()) | {"size.txt": ("", b"tiny\n")}
    assert repo.reports(run, "ended")[0].text.endswith("```\n\n> It is **tiny** now.\n")
    assert all(each in models.heard[0] for each in ("Make it tiny", "Never mention marmalade", "do not commit"))
    assert "size.txt:tiny" in models.heard[3]
    assert ended["usage"].items() >= {f"{kind}_tokens": 4 * count for kind, count in TOKENS.items()}.items()
    assert ended["usage"]["measured"]
    assert KEY not in "".join(models.heard)

    def steps():
        page = agent.admin.http.get(f"/projects/demo/runs/{run}/").text
        return "data-may-answer" in page and as_read(page.partition('id="steps"')[2].partition("</section>")[0])

    shown = wait_for(steps)
    assert all(each in shown for each in ("absent found", "Read-only file system", "by-dev")), shown
    assert re.search(r"size\.txt.*trial.*size\.txt:tiny It is tiny now", shown), shown
    assert ("- small + tiny" in shown) == (agent.name != "codex")  # whose stream only names the file

    branch = f"ocx/{run[:10]}"
    ((thread,),) = wait_for(lambda: stack.query("SELECT thread FROM changes_change WHERE branch = ?", branch))
    models.play(("edit", "size.txt", "tiny", "minute"), ("say", "As the review asks."))
    comments = [{"file": "size.txt", "line": 1, "text": "Say minute"}]
    review = block("review", branch=branch, checkin=ended["result"], verdict="changes", comments=comments)
    again = agent.ended(agent.run_caused_by(repo.post(review, to=thread)))
    assert "Say minute" in models.heard[0]
    assert repo.tree(again["result"])["size.txt"][1] == b"minute\n"
    assert checkins.parent(repo.repository, again["result"]) == ended["result"]
    assert repo.tip(branch) == again["result"]


def test_as_a_session_it_answers_each_turn_and_remembers_the_last(stack, agent):
    def has_said(text):
        return any(each.sender == f"agent-{agent.name}" and each.text.strip() == text for each in stack.repo.said())

    agent.type_key(KEY)
    agent.change(session=True)
    stack.models.play(("say", "The first answer."), ("say", "The second answer."))
    run = stack.repo.ask(pattern=agent.name, prompt="Begin")
    wait_for(lambda: has_said("The first answer."), "a reply", 600)
    stack.repo.post("And then?", to=run)
    wait_for(lambda: has_said("The second answer."))
    assert all(each in stack.models.heard[1] for each in ("The first answer.", "And then?"))
    stack.repo.tell("stop", run)
    assert "blocked" not in agent.ended(run)
    assert stack.repo.reports(run, "ended")[0].text.endswith("```\n")
    agent.change()


def test_a_failure_names_its_cause(stack, agent):
    agent.type_key("a key that has been revoked")
    agent.change(env=agent.settings["env"] | {"CLAUDE_CODE_MAX_RETRIES": "0"})
    tested = agent.admin.post("/projects/demo/test-pattern/", pattern=agent.name, node="local")
    run = tested.headers["Location"].split("/")[-2]
    assert re.match(r'The program failed, and says: "[^{]*The API key is not valid', agent.ended(run)["note"])
    assert "The end of the output" not in stack.repo.reports(run, "ended")[0].text
    if agent.name == "claude":  # the others have no limit on turns
        agent.type_key(KEY)
        agent.change(command=[*agent.settings["command"], "--max-turns=1"])
        stack.models.play(("shell", "echo half >work"), ("shell", "true"))
        ended = agent.ended(stack.repo.ask(pattern="claude", prompt="Go on for ever"))
        assert "Reached maximum number of turns (1)" in ended["note"]
        assert "work" in stack.repo.tree(ended["result"])
    agent.change()
