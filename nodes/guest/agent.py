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
MOST_CHARACTERS, FEWEST_CHARACTERS = 8000, 400
SYSTEM = """You do a task in a project, one action at a time. Answer in JSON. The tools:
read(path), more(path): show a file, or its next part
list(path), search(text), diff(): look around
edit(path, old, new): change the line old into new
replace(path, old, new): change any text that occurs once
write(path, text): make a file
done(answer): say what you did or found"""
# A small model follows earlier turns far better than instructions. They never vary, so the endpoint can cache them.
EXAMPLES = [  # path, text, task, old, new
    ("menu.txt", "soup 4\nbread 2\ntea 3", "Sell coffee in place of tea.", "tea 3", "coffee 3"),
    ("jobs.py", "def newest(jobs):\n    return jobs[0]", "newest() takes the first job, not the last.",
     "return jobs[0]", "return jobs[-1]"),
    ("nav.html", '<nav>\n  <a href="/">Home</a>\n  <a href="/faq">FAQ</a>\n</nav>', "Point the FAQ link at /help.",
     '<a href="/faq">FAQ</a>', '<a href="/help">FAQ</a>'),
    ("tags.py", "def tidy(tag):\n    clean = tag.lstrip()\n    return clean",
     "tidy() in tags.py must strip both ends.", "clean = tag.lstrip()", "clean = tag.strip()"),
]  # fmt: skip


def syntax_error(path: str, text: str) -> str:
    try:
        if path.endswith((".py", ".json")):
            ast.parse(text, path) if path.endswith(".py") else json.loads(text)
    except (SyntaxError, ValueError) as error:
        return str(error)
    return ""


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
        self.check = ""
        self.model = model
        self.characters = min(model.context or MOST_CHARACTERS, MOST_CHARACTERS)  # that is about a third of it
        """The most that one look shows."""
        self.look: Callable[[], str] | None = None
        """Gives the last message again, if that was a look."""
        self.messages = [{"role": "system", "content": SYSTEM}]
        for path, text, task, old, new in EXAMPLES:
            self.remember("user", f"Files: {path}\n\n{path}:\n```\n{text}\n```\n\nTask: {task}")
            self.remember("assistant", json.dumps({"action": {"tool": "edit", "path": path, "old": old, "new": new}}))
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
        return sorted(scores, key=lambda path: -scores[path])[:1]

    def changed(self, path: str) -> str:
        known = len(self.seen.get(path, ""))
        self.read(path)
        while path in self.unfinished and len(self.seen[path]) < known:
            self.read(path, self.seen[path])
        self.tried.clear()
        self.files = sorted({*self.files, path})
        if not (pattern := os.environ.get("CHECK_PATTERN")):
            return f"Changed {path}. Is that all?"
        try:
            trial = tool("trial", pattern=pattern)
        except Refused as error:
            raise Stop(f"CHECK_PATTERN could not be tried: {error}") from None
        self.check = "The check passes." if trial["ok"] else "The check fails."
        after = " Is that all?" if trial["ok"] else f"\n{trial['text'][-1500:] or trial['note']}\n\nTask: {self.task}"
        return f"Changed {path}. {self.check}{after}"

    def act(self, action: Json) -> str:
        match action:
            case {"tool": "edit" | "replace", "path": path, "old": old, "new": new}:
                self.tried.add(old)
                text = self.seen.get(path, "")
                if (error := syntax_error(path, text.replace(old, new, 1))) and not syntax_error(path, text):
                    raise Refused(f"Not changed, as that would break {path}: {error}. Try another edit.")
                return self.changed(tool("file_replace", path=path, old=old, new=new)["path"])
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
        steps = number("MODEL_STEPS", 8)
        self.files = all_files()
        message, temperature = self.shown(partial(self.opening, self.likely_files())), 0.0
        for step in range(1, steps + 1):
            self.remember("user", message)
            try:
                action = self.ask(temperature)
                print(f"Step {step}: {json.dumps(action)}", flush=True)
                if action.get("tool") == "done":
                    with suppress(Refused):  # only for the comment's sake: OCX pushes what is left anyway
                        tool("push", comment=(prompt or self.task).strip().partition("\n")[0])
                    return f"{action.get('answer', '')} {self.check}".strip()
                message, temperature = self.act(action), 0.0
            except Refused as error:
                print(f"Step {step} failed: {error}", flush=True)
                message, temperature = f"{error}\n\nTask: {self.task}", 0.7  # at 0, it would repeat itself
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
