"""One of everything, for the tests that try every tool or route."""

import json
import secrets
from functools import cache
from types import SimpleNamespace

from core.mirror import repository_setup
from ocxlib.fossil import artifacts, cards
from ocxlib.protocol.constants import RUN_TAG
from ocxlib.protocol.schemas import Limits
from tests.support import block


def populate(repo):
    date = artifacts.next_date
    repo.pattern("test", command=["sh", "-c", "echo héllo"], checkout=False)
    repo.app("site")
    pipeline = {"ci.yml": "jobs: {publish: {pattern: keys, steps: [make]}}\n"}
    repo.commit({"index.html": "one\n", **pipeline})
    world = SimpleNamespace(checkin=repo.commit({"index.html": "two\n", "src/a.py": "print(1)\n", **pipeline}))
    world.repo, world.thread = repo, repo.post("A question")
    world.ticket, world.change = repo.ticket(title="A fault", status="Open", icomment="It breaks")
    world.page = repo.wiki("Notes", "Some notes\n")
    note = artifacts.Technote(date=date(), user="dev", id="b" * 40, shown_at=date(), comment="A note", text="Text")
    world.technote = repo.push("dev", note)
    attachment = artifacts.Attachment(
        date=date(), user="dev", filename="f", target=world.ticket, content=cards.name_of(b"f")
    )
    world.attachment = repo.push("dev", b"f", attachment)
    repo.chat("dev", "Hello")
    repo.pattern("ask", command=["true"], checkout=False, manual=True, limits={"wait_seconds": 1})
    repo.wiki("pack/notes", block("pack", pages={"Notes": world.page}))
    repo.pattern("person", person=True)
    repo.pattern("helper", command=["true"], user="agent-helper", manual=True)
    repo.wiki("task/mend", "Mend it.\n\n" + block("task", check="test"))
    world.comparison = repo.post(block("compare", task="mend", patterns=["person"], set="mend"))
    repo.pattern("ci", pipeline="ci.yml")
    repo.pattern("keys", jobs_of=["ci"], ask=[])
    world.pipeline = repo.ask(pattern="ci", manual=True)  # so that its retries stay as they are, waiting
    repo.tell("start", world.pipeline)  # its one job is refused, so it ends with no node
    world.run, world.stage = repo.ask(pattern="test"), repo.stage("site")
    return world


def remember(world, call):
    """`call` takes a tool and its arguments, for a developer in write mode."""
    world.item = call("brain_ingest", text="A marmot whistles", visibility="public")["id"]


def _branch(repo):
    name = f"work-{secrets.token_hex(12)}"
    return name, repo.commit({"index.html": f"{name}\n"}, branch=name)


def a_change(repo):
    """Its id, its branch, its tip, and the id of a comment with a suggestion."""
    branch, tip = _branch(repo)
    root = repo.post(block("propose", branch=branch))
    comments = [{"file": "index.html", "line": 1, "text": "Shorter", "suggestion": "three"}]
    review = repo.post(block("review", branch=branch, checkin=tip, verdict="comment", comments=comments), to=root)
    return {"id": root, "branch": branch, "checkin": tip, "comment": f"{review[:10]}-1"}


def _agents_conflict(repo):
    """An agent's branch that conflicts with its target. Its pattern is manual, so no node is needed or disturbed."""
    target, base = _branch(repo)
    run, branch = repo.ask(pattern="helper"), f"ocx/{secrets.token_hex(12)}"
    repository_setup.attach(repo.path, ["agent-helper"])
    limits = Limits(branch=branch).model_dump(exclude_none=True)
    repo.tell("started", run, "ocx", command=["true"], limits=limits, checkin=base, user="agent-helper")
    made = repo.commit({"index.html": "ours\n"}, branch, "agent-helper", parent=target, tags=[("+", RUN_TAG, "*", run)])
    repo.commit({"index.html": "theirs\n"}, target, parent=target)
    repo.post(block("propose", branch=branch))
    repo.tell("ended", run, "ocx", outcome="succeeded", result=made)
    return branch


def arguments(world, manual_run, persons_run, retrieval=str):
    """A call that works, for each tool. `manual_run` gives a run that waits for its start.

    `persons_run` gives one that waits for a person or, if it is told so, one that the caller has taken.
    `retrieval` gives one of the caller's.
    """
    change = cache(lambda: a_change(world.repo))
    comments = json.dumps([{"file": "index.html", "line": 1, "text": "Why?"}])

    def only(given, *names):
        return {name: given[name] for name in names}

    def comparison():
        """All its runs wait for their start."""
        world.repo.wiki("task/held", "Wait.\n\n" + block("task", check="helper"))
        asked = world.repo.post(block("compare", task="held", patterns=["helper"]))
        manual_run()  # which returns once the mirror has caught up
        return asked

    return {
        "propose": lambda: {"branch": _branch(world.repo)[0], "title": "A title"},
        "read_change": lambda: only(change(), "branch"),
        "review": lambda: only(change(), "branch", "checkin") | {"verdict": "comment", "comments": comments},
        "reply_to_comment": lambda: only(change(), "branch", "comment") | {"text": "Agreed"},
        "apply_suggestion": lambda: only(a_change(world.repo), "branch", "comment"),
        "close_change": lambda: only(a_change(world.repo), "branch"),
        "audit": dict,
        "fix_change": lambda: {"branch": _agents_conflict(world.repo), "what": "conflicts"},
        "search": lambda: {"query": "Some notes"},
        "read_source": lambda: {"id": world.page},
        "read_catalogue": lambda: {"pack": "notes"},
        "read_attachment": lambda: {"attachment": world.attachment},
        "ask": lambda: {"question": "Why?", "wait": 0},
        "brain_digest": dict,
        **dict.fromkeys(["brain_search", "brain_preview", "brain_egress_preview"], lambda: {"query": "marmot"}),
        "brain_get": lambda: {"item": world.item},
        "brain_feedback": lambda: {"retrieval": retrieval(), "outcome": "used"},
        "brain_ingest": lambda: {"text": "A finding", "context": '{"task": "one"}'},
        "brain_correct": lambda: {"item": world.item, "text": "It sings"},
        "brain_forget": lambda: {"item": world.item},
        "compare": lambda: {"task": "mend", "patterns": "person"},
        "read_comparison": lambda: {"comparison": world.comparison},
        "stop_comparison": lambda: {"comparison": comparison()},
        "take": lambda: {"run": persons_run(False)},
        "hand_in": lambda: {"run": persons_run(True), "note": "Nothing to do"},
        "create": lambda: {"pattern": "test", "prompt": "Please", "manual": True, "limits": {"seconds": 9}},
        "log": lambda: {"run": world.run[:10], "offset": 1},
        "post": lambda: {"thread": world.ticket, "text": "An answer"},
        "read_chat": dict,
        "read_diff": lambda: {"checkout": world.checkin},
        "read_file": lambda: {"path": "src/a.py"},
        "read_pipeline": lambda: {"run": world.pipeline},
        "retry": lambda: {"run": world.pipeline},
        "read_plan": lambda: {"pattern": "test"},
        "read_thread": lambda: {"thread": world.thread},
        "read_ticket": dict,
        "read_wiki": lambda: {"page": "notes"},
        "receipt": lambda: {"artifact": world.thread},
        "run": lambda: {"run": manual_run()},
        "stage": lambda: {"app": "site", "wait": 0},
        "status": lambda: {"run": world.run},
        "stop": lambda: {"run": manual_run(), "note": "Enough"},
    }
