"""A small agent: drives OCX's tools with a model behind an OpenAI-compatible endpoint. Runs in a container."""

import ast
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .clients import TEXT, Json, Refused, Stop, number, one_of, record, tool
from .model import Answer, Model, TooLong, request_for

MOST_CHOICES = 200  # a longer enum makes a slow grammar
MOST_FILES = 2000
MOST_POSTS = 5
WARM = 0.7  # at a temperature of 0, a model would repeat its mistake
MOST_CHARACTERS, FEWEST_CHARACTERS = 8000, 400
SYSTEM = """You do a task in a project, one action at a time. Answer in JSON. The tools:
read(path), more(path): show a file, or its next part
list(path), search(text), diff(): look around
edit(path, old, new): change the line old into new
replace(path, old, new): change any text that occurs once
prepend(path, text), append(path, text): add lines at the top or the end of a file, and keep the rest
write(path, text): make a file
done(answer): say what you did or found"""
# A small model follows earlier turns far better than instructions. They never vary, so the endpoint can cache them.
EXAMPLES = [  # path, text, task, action
    ("menu.txt", "soup 4\nbread 2\ntea 3", "Sell coffee in place of tea.", {"old": "tea 3", "new": "coffee 3"}),
    ("shapes.py", "def area(side):\n    return side * side", "Add a function outline(side) to shapes.py.",
     {"tool": "append", "text": "def outline(side):\n    return 4 * side"}),
    ("jobs.py", "def newest(jobs):\n    return jobs[0]", "newest() takes the first job, not the last.",
     {"old": "return jobs[0]", "new": "return jobs[-1]"}),
    ("where.py", "import sys\n\nprint(os.getcwd(), sys.argv)", "where.py says that os is not defined.",
     {"tool": "prepend", "text": "import os"}),
    ("nav.html", '<nav>\n  <a href="/">Home</a>\n  <a href="/faq">FAQ</a>\n</nav>', "Point the FAQ link at /help.",
     {"old": '<a href="/faq">FAQ</a>', "new": '<a href="/help">FAQ</a>'}),
    ("tags.py", "def tidy(tag):\n    clean = tag.lstrip()\n    return clean",
     "tidy() in tags.py must strip both ends.", {"old": "clean = tag.lstrip()", "new": "clean = tag.strip()"}),
]  # fmt: skip
INSTRUCTIONS = "AGENTS.md"
CHECKS = re.compile(r"(?:^|[/_.-])(?:test|spec|check)s?[/_.-]", re.IGNORECASE)


class Repeated(Refused):
    """The files would be as they were when the check failed before."""


def syntax_error(path: str, text: str) -> str:
    try:
        if path.endswith((".py", ".json")):
            ast.parse(text, path) if path.endswith(".py") else json.loads(text)
    except (SyntaxError, ValueError) as error:
        return str(error)
    return ""


def extended(text: str, lines: str, *, at_end: bool) -> str:
    """A byte order mark, and a line that names the interpreter, stay first."""
    ending = "\r\n" if "\r\n" in text else "\n"
    added = ending.join(lines.splitlines()) + ending
    before = text if at_end else "".join(re.findall(r"\A\ufeff?(?:#!.*\n?)?", text))
    return before + ending * (before[-1:] not in "\n\ufeff") + added + text[len(before) :]


def rows(answer: Json, name: str) -> str:
    more = answer["more"] and "There are more. Ask for fewer."
    return "\n".join(filter(None, [*answer[name], more, answer.get("note")]))


def all_files() -> list[str]:
    files: list[str] = []
    while (part := tool("file_list", offset=len(files)))["more"] and len(files) < MOST_FILES:
        files += part["files"]
    return [*files, *part["files"]]


def shape(name: str, **fields: Json) -> Json:
    return record(tool=one_of([name]), **fields)


class Agent:
    def __init__(self, model: Model) -> None:
        self.task = ""
        self.files: list[str] = []
        self.seen: dict[str, str] = {}
        self.unfinished: set[str] = set()
        self.forgotten: set[str] = set()
        self.tried: set[str] = set()  # left on offer, a small model picks a refused line again and again
        self.edited: dict[str, str] = {}
        self.failures: list[dict[str, str]] = []
        """What `edited` was each time that the check failed."""
        self.check = ""
        self.model = model
        self.characters = min(model.context or MOST_CHARACTERS, MOST_CHARACTERS)  # that is about a third of it
        """The most that one look shows."""
        self.look: Callable[[], str] | None = None
        """Gives the last message again, if that was a look."""
        self.messages = [{"role": "system", "content": SYSTEM}]
        for path, text, task, action in EXAMPLES:
            self.remember("user", f"Files: {path}\n\n{path}:\n```\n{text}\n```\n\nTask: {task}")
            self.remember("assistant", json.dumps({"action": {"tool": "edit", "path": path} | action}))
            self.remember("user", f"Changed {path}. Is that all?")
            self.remember("assistant", json.dumps({"action": {"tool": "done", "answer": f"Changed {path}."}}))
        self.first_turn = len(self.messages)

    def remember(self, role: str, content: str) -> None:
        self.messages.append({"role": role, "content": content})

    def schema(self) -> Json:
        """Offers only what can work now: files that exist, and lines that were shown and occur once."""
        path = one_of(self.files) if 0 < len(self.files) <= MOST_CHOICES else TEXT
        shapes = [shape("read", path=path), shape("list", path=TEXT), shape("search", text=TEXT), shape("diff")]
        shapes += [shape("more", path=one_of([name])) for name in sorted(self.unfinished)]
        for name, text in self.seen.items():
            lines = [line for line in map(str.strip, text.splitlines()) if line and text.count(line) == 1]
            lines = [line for line in lines if line not in self.tried] or lines
            old = one_of(lines) if 0 < len(lines) <= MOST_CHOICES else TEXT
            shapes.append(shape("edit", path=one_of([name]), old=old, new=TEXT))
            shapes.append(shape("replace", path=one_of([name]), old=TEXT, new=TEXT))
            ends = ("prepend", "append") if name not in self.unfinished else ()
            shapes += [shape(end, path=one_of([name]), text=TEXT) for end in ends]
        shapes += [shape("write", path=TEXT, text=TEXT), shape("done", answer=TEXT)]
        return record(action={"anyOf": shapes})  # some endpoints refuse anyOf at the top

    def fitted(self, temperature: float) -> Answer:
        """To fit the context it forgets the oldest step, or else shows less, or else drops the examples."""
        while True:
            try:
                return self.model.complete(request_for(self.messages, self.schema(), "action", temperature))
            except TooLong:
                last = self.messages[-1]
                if len(self.messages) > self.first_turn + 1:
                    del self.messages[self.first_turn : self.first_turn + 2]
                    self.forgotten |= self.seen.keys()
                    last["content"] += f"\n\nTask: {self.task}" * (not last["content"].endswith(self.task))
                elif self.look and self.characters // 2 >= FEWEST_CHARACTERS:
                    self.characters //= 2
                    last["content"] = self.shown(self.look)
                elif self.first_turn > 1:
                    del self.messages[1 : self.first_turn]
                    self.first_turn = 1
                else:
                    raise
                print("That does not fit the model's context, so it is told less.", flush=True)

    def ask(self, temperature: float) -> Json:
        answer, self.look = self.fitted(temperature), None
        if answer.is_cut:
            self.remember("assistant", "...")  # some chat templates need the roles to alternate
            raise Refused(f"That answer was too long: MODEL_TOKENS allows {self.model.tokens}. Take a smaller step.")
        if not isinstance(action := answer.as_object().get("action"), dict):
            raise Stop("The model ignored the answer's schema. Use one that supports json_schema.")
        self.remember("assistant", json.dumps({"action": action}, ensure_ascii=False))
        return action

    def shown(self, look: Callable[[], str]) -> str:
        text, self.look = look(), look
        return f"{text or 'Nothing found.'}\n\nTask: {self.task}"

    def clipped(self, text: str) -> str:
        return text[: self.characters] + "\nThere is more." * (len(text) > self.characters)

    def opening(self, paths: list[str]) -> str:
        names = self.files[: min(MOST_CHOICES, self.characters // 40)]
        shown = [f"Files: {', '.join(names)}" + ", and more" * (names != self.files)]
        for path in paths:
            with suppress(Refused):  # it may be binary
                shown.append(self.read(path))
        return "\n\n".join(shown)

    def read(self, path: str, before: str = "") -> str:
        part = tool("file_read", path=path, offset=len(before), characters=self.characters)
        self.seen[path] = before + part["text"]
        (self.unfinished.add if part["more"] else self.unfinished.discard)(path)
        return f"{path}:\n```\n{part['text'].rstrip()}\n```" + "\nThere is more." * bool(part["more"])

    def likely_files(self) -> list[str]:
        """Those that the task names, or else the one with its rarest words. A small model chooses badly."""
        if named := [path for path in self.files if re.search(rf"(?<![\w/]){re.escape(path)}(?!\w)", self.task)]:
            return named[:3]
        scores: dict[str, float] = {}
        stems = dict.fromkeys(re.findall(r"\b\w{4,5}", self.task.lower()))  # the start of each longer word
        for stem in list(stems)[:12]:
            matches = tool("file_search", text=stem)["matches"]
            holders = {each.partition(":")[0] for each in matches}
            paths = [path for path in self.files if path in holders or stem in path.lower()]
            scores |= {path: scores.get(path, 0) + 1 / len(paths) for path in paths}
        # A test repeats the task's words, and is seldom what should change.
        return sorted(scores, key=lambda path: (bool(CHECKS.search(path)), -scores[path]))[:1]

    def changed(self, path: str) -> str:
        known = len(self.seen.get(path, ""))
        self.read(path)
        while path in self.unfinished and len(self.seen[path]) < known:
            self.read(path, self.seen[path])
        self.tried.clear()
        self.edited[path] = self.seen[path]
        self.files = sorted({*self.files, path})
        if not (pattern := os.environ.get("CHECK_PATTERN")):
            return f"Changed {path}. Is that all?"
        try:
            trial = tool("trial", pattern=pattern)
        except Refused as error:
            raise Stop(f"CHECK_PATTERN could not be tried: {error}") from None
        self.check = "The check passes." if trial["ok"] else "The check fails."
        self.failures += [] if trial["ok"] else [dict(self.edited)]
        after = " Is that all?" if trial["ok"] else f"\n{trial['text'][-1500:] or trial['note']}\n\nTask: {self.task}"
        return f"Changed {path}. {self.check}{after}"

    def vet(self, path: str, after: str) -> None:
        if (error := syntax_error(path, after)) and not syntax_error(path, self.seen.get(path, "")):
            raise Refused(f"Not changed, as that would break {path}: {error}. Try another edit.")
        if after != self.seen.get(path) and self.edited | {path: after} in self.failures:
            raise Repeated("That was tried before, and the check failed.")

    def act(self, action: Json) -> str:
        match action:
            case {"tool": "edit" | "replace", "path": path, "old": old, "new": new}:
                self.tried.add(old)
                self.vet(path, self.seen.get(path, "").replace(old, new, 1))
                return self.changed(tool("file_replace", path=path, old=old, new=new)["path"])
            case {"tool": "prepend" | "append" as end, "path": path, "text": text}:
                if path not in self.seen or path in self.unfinished:
                    raise Refused(f"Read {path} first, to its end.")
                if "\ufffd" in self.seen[path]:  # writing it back would lose its other bytes
                    raise Refused(f"{path} is not in UTF-8. Use replace.")
                self.vet(path, whole := extended(self.seen[path], text, at_end=end == "append"))
                return self.changed(tool("file_write", path=path, text=whole)["path"])
            case {"tool": "write", "path": path, "text": text}:
                if (path not in self.seen or path in self.unfinished | self.forgotten) and tool("file_list", path=path)[
                    "files"
                ]:
                    raise Refused(f"{path} exists. Read it first, to its end.")
                return self.changed(tool("file_write", path=path, text=text)["path"])
            case {"tool": "read" | "more" as name, "path": path}:
                self.forgotten -= {path} if name == "read" else set()
                return self.shown(partial(self.read, path, self.seen.get(path, "") if name == "more" else ""))
            case {"tool": "list", "path": path}:
                text = rows(tool("file_list", path=path), "files")
            case {"tool": "search", "text": text}:
                text = rows(tool("file_search", text=text), "matches")
            case {"tool": "diff"}:
                diff = tool("file_diff")
                text = diff["text"] + "\nThe diff goes on. Read the files for the rest." * bool(diff["more"])
            case _:
                raise Refused("That is not one of the tools.")
        return self.shown(partial(self.clipped, text))

    def work(self, run: Json) -> str:
        prompt, posts = run.get("prompt") or "", [each["text"] for each in run["thread"]]
        earlier = [text for text in posts if not prompt or (prompt not in text and '"ocx": 1' not in text)]
        self.task = "\n\n".join(filter(None, [*earlier[-MOST_POSTS:], prompt]))
        if len(earlier) > MOST_POSTS:
            print(f"The model gets only the last {MOST_POSTS} of the thread's {len(earlier)} posts.", flush=True)
        steps = number("MODEL_STEPS", 12)
        self.files = all_files()
        if INSTRUCTIONS in self.files:
            with suppress(Refused):
                part = tool("file_read", path=INSTRUCTIONS, characters=self.characters // 2)
                self.messages[0]["content"] += f"\n\nThe project's instructions, in {INSTRUCTIONS}:\n{part['text']}"
                self.messages[0]["content"] += "\nRead that file for the rest." * bool(part["more"])
        opening = partial(self.opening, self.likely_files())
        message, temperature, least = self.shown(opening), 0.0, 0.0
        for step in range(1, steps + 1):
            self.remember("user", message)
            try:
                action = self.ask(temperature)
                print(f"Step {step}: {json.dumps(action)}", flush=True)
                if action.get("tool") == "done":
                    with suppress(Refused):  # only for the comment's sake: OCX pushes what is left anyway
                        tool("push", comment=(prompt or self.task).strip().partition("\n")[0])
                    return f"{action.get('answer', '')} {self.check}".strip()
                message, temperature = self.act(action), least
            except Repeated as error:  # a small model copies its own earlier turns
                print(f"Step {step} failed: {error} It starts afresh.", flush=True)
                del self.messages[self.first_turn :]
                self.tried.clear()
                self.forgotten |= self.seen.keys()
                message, temperature, least = self.shown(opening), WARM, WARM
            except Refused as error:
                print(f"Step {step} failed: {error}", flush=True)
                message, temperature = f"{error}\n\nTask: {self.task}", WARM
        raise Stop(f"The task was not done in {steps} steps. Raise MODEL_STEPS, split the task, or use a larger model.")


def main() -> int:
    usage: dict[str, int] = {}
    try:
        usage = (model := Model.from_variables(tokens=2000)).usage
        answer, status = Agent(model).work(json.loads(sys.stdin.readline())), 0
    except (Stop, Refused) as error:
        answer, status = str(error), 1
        print(answer)
    print(json.dumps({"type": "result", "answer": answer, **usage}))
    return status
