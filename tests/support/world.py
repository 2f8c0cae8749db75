"""One of everything, for the tests that try every tool or route."""

from types import SimpleNamespace

from ocxweb.fossil import artifacts, cards
from tests.support import block


def populate(repo):
    date = artifacts.next_date
    repo.pattern("test", command=["sh", "-c", "echo héllo"], checkout=False)
    repo.app("site")
    repo.commit({"index.html": "one\n"})
    world = SimpleNamespace(checkin=repo.commit({"index.html": "two\n", "src/a.py": "print(1)\n"}))
    world.thread = repo.post("A question")
    world.ticket, world.change = repo.ticket(title="A fault", status="Open", icomment="It breaks")
    world.page = repo.wiki("Notes", "Some notes\n")
    note = artifacts.Technote(date=date(), user="dev", id="b" * 40, shown_at=date(), comment="A note", text="Text")
    world.technote = repo.push("dev", note)
    attachment = artifacts.Attachment(
        date=date(), user="dev", filename="f", target=world.ticket, content=cards.name_of(b"f")
    )
    world.attachment = repo.push("dev", b"f", attachment)
    repo.chat("dev", "Hello")
    repo.pattern("person", person=True)
    repo.wiki("task/mend", "Mend it.\n\n" + block("task", check="test"))
    world.comparison = repo.post(block("compare", task="mend", patterns=["person"]))
    world.run, world.stage = repo.ask(pattern="test"), repo.stage("site")
    return world


def arguments(world, manual_run, persons_run):
    """A call that works, for each tool. `manual_run` gives a run that waits for its start.

    `persons_run` gives one that waits for a person or, if it is told so, one that the caller has taken.
    """
    return {
        "audit": dict,
        "compare": lambda: {"task": "mend", "patterns": "person"},
        "read_comparison": lambda: {"comparison": world.comparison},
        "take": lambda: {"run": persons_run(False)},
        "hand_in": lambda: {"run": persons_run(True), "note": "Nothing to do"},
        "create": lambda: {"pattern": "test", "prompt": "Please", "manual": True, "limits": {"seconds": 9}},
        "log": lambda: {"run": world.run[:10], "offset": 1},
        "post": lambda: {"thread": world.ticket, "text": "An answer"},
        "read_chat": dict,
        "read_diff": lambda: {"checkout": world.checkin},
        "read_file": lambda: {"path": "src/a.py"},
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
