"""How a pattern says, as data, what its program reads and where in its output the answer is."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .agent_steps import Rule
from .constants import plain_name
from .json_paths import Where, as_text, at, fits
from .schemas import StrictSchema, Text
from .strict_json import storable

_OBJECT_START = re.compile(r"^\{", re.MULTILINE)
_TASK = re.compile(r"\{(text|prompt)\}")
_MOST_OBJECTS = 20_000


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda given: {key: given} if isinstance(given, str) else given)


class Input(StrictSchema):
    form: Annotated[Literal["lines", "wrapped", "text"], BeforeValidator(lambda word: plain_name(str(word)))] = "lines"
    template: Any = None
    """Any JSON for `wrapped`, and a text for `text`. It may use {text}, {prompt}, {title}, {from} and {id}."""

    @model_validator(mode="after")
    def _fits_its_form(self) -> Self:
        if self.template is not None and (
            self.form == "lines" or (self.form == "text" and not isinstance(self.template, str))
        ):
            raise ValueError('has a "template" that its "form" cannot use')
        if (self.form == "wrapped" or self.template is not None) and not _TASK.search(json.dumps(self.template)):
            raise ValueError('needs a "template" with {text} or {prompt} in it')
        return self

    @property
    def shows_thread(self) -> bool:
        return self.template is None or "{text}" in json.dumps(self.template)

    def line(self, message: dict[str, Any]) -> str:
        """`message` is the run, or a later post."""
        if self.form == "lines":
            return json.dumps(message) + "\n"
        values = {"text": _as_text(message), "from": message["from"], "id": message["id"]}
        values["title"] = message.get("title", "")
        values["prompt"] = message["text" if message["kind"] == "post" else "prompt"]
        filled = _filled(self.template or "{text}", values)
        return (json.dumps(filled) if self.form == "wrapped" else filled) + "\n"

    def for_trial(self, id: str, checkin: str | None) -> str:
        run = {"kind": "run", "id": id, "prompt": "", "from": "", "checkin": checkin}
        return self.line(run | {"title": "", "thread": [], "left_out": 0})


def _as_text(message: dict[str, Any]) -> str:
    if message["kind"] == "post":
        return str(message["text"])
    parts = [
        message.get("title") and f"Title: {message['title']}",
        message.get("left_out") and f"({message['left_out']:,} earlier posts are left out here.)",
        *(f"{post['from']} wrote:\n{post['text']}" for post in message["thread"]),
    ]
    earlier = "\n\n".join(filter(None, parts))
    if not earlier:
        return str(message["prompt"])
    task = f"{message['from']} asks you:\n{message['prompt']}" if message["prompt"] else "Do what the thread asks."
    return f"The thread so far:\n\n{earlier}\n\n{task}"


def _filled(template: Any, values: dict[str, str]) -> Any:
    """In one pass, so that braces in a person's text stay as they are."""
    if isinstance(template, dict):
        return {key: _filled(each, values) for key, each in template.items()}
    if isinstance(template, list):
        return [_filled(each, values) for each in template]
    return (
        re.sub(r"\{(text|prompt|title|from|id)\}", lambda name: values[name[1]], template)
        if isinstance(template, str)
        else template
    )


class _Pick(StrictSchema):
    path: Text
    where: Where = {}

    def last_in(self, objects: list[Any]) -> Any:
        fitting = (each for each in reversed(objects) if fits(each, self.where))
        return next((found for each in fitting if (found := at(each, self.path)) is not None), None)


Pick = Annotated[_Pick, _short_for("path")]


class Answer(StrictSchema):
    text: Pick | None = None
    cost: Pick | None = None
    input_tokens: Pick | None = None
    output_tokens: Pick | None = None
    errors: Annotated[list[Pick], Field(max_length=10)] = []
    """Where it says why it failed. The first that has a text counts."""
    steps: Annotated[list[Rule], Field(max_length=30)] = []
    turn: Where = {}
    """The object that ends each turn of a session."""

    def found_in(self, output: str) -> tuple[str, dict[str, object]]:
        """The answer, and the figures for `usage`. What is absent or of the wrong type is left out."""
        objects = list(_objects(output))
        found = {name: pick.last_in(objects) for name, pick in self if isinstance(pick, _Pick)}
        text = found.pop("text", None)
        figures = {name: each for name, each in found.items() if type(each) in (int, float) and 0 <= each < 1e15}
        return storable(text) if isinstance(text, str) else "", figures

    def error_in(self, output: str) -> str:
        objects = list(_objects(output))
        return next((text for pick in self.errors if (text := as_text(pick.last_in(objects)))), "")


Stdin = Annotated[Input, _short_for("form")]


def _objects(output: str) -> Iterator[Any]:
    """Those that begin a line. One may span several."""
    starts = [found.start() for found in _OBJECT_START.finditer(output)][-_MOST_OBJECTS:]
    for start, end in zip(starts, [*starts[1:], len(output)][: len(starts)], strict=True):
        try:
            yield json.JSONDecoder().raw_decode(output[start:end])[0]
        except (ValueError, RecursionError):
            continue
