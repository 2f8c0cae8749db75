"""Who gets which item: by their rights, by their context, and by whether their model is hosted."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict

from core.accounts.people import Actor
from core.mirror import lookup
from ocxlib.errors import NotFound
from ocxlib.protocol.schemas import StrictSchema
from ocxlib.protocol.strict_json import cleaned
from ocxlib.tools.toolkit import about

from .storage import LEVELS, label

HAS_RIGHTS = "trim(needs, :capabilities) = '' AND (visibility != 'confidential' OR :develops)"
IN_SCOPE = (
    """NOT EXISTS (SELECT 1 FROM json_each(scope) s WHERE s.value IS NOT json_extract(:context, '$.' || s.key))"""
)
ALLOWED_FOR_HOSTED = """(visibility = 'public' OR allowed OR (writer != '' AND writer = :writer)
                 OR (visibility = 'internal' AND EXISTS (SELECT 1 FROM switches WHERE name = 'allowed')))"""
ACTIVE = f"status != 'retired' AND {HAS_RIGHTS}"
VISIBLE_ANYWHERE = f"{ACTIVE} AND (NOT :hosted OR {ALLOWED_FOR_HOSTED})"
"""In some context."""
VISIBLE = f"{VISIBLE_ANYWHERE} AND {IN_SCOPE}"


def _optional(text: str) -> Any:
    return about(text, default="", max_length=200)


class Context(StrictSchema):
    model_config = ConfigDict(strict=False, coerce_numbers_to_str=True)

    project: str = _optional("The project's name.")
    repo: str = _optional("A part of the project, or a repository beside it.")
    task: str = _optional("A ticket's or a thread's id, or a name.")
    client: str = _optional("Whom the work is for.")
    session: str = _optional("Your conversation's id.")
    runtime: str = _optional("The program that you are. It is recorded, and is no scope.")


def _from_text(given: object) -> object:
    """Models often send an object as a text."""
    with suppress(ValueError, RecursionError):
        return cleaned(json.loads(given.strip() or "null")) if isinstance(given, str) else given
    return given


ContextArgument = Annotated[
    Context | None,
    BeforeValidator(_from_text),
    about("Where you work. Name all that is true. In a run it is the run's own, whatever you send."),
]


@dataclass(frozen=True)
class Reader:
    actor: Actor
    context: dict[str, str]
    needs: str = ""
    """The right to the thread or ticket that is its task."""

    @classmethod
    def of(cls, actor: Actor, given: Context | None = None) -> "Reader":
        if run := actor.run:
            # The attempts of a comparison share a thread, and must not share what they find.
            task = {} if run.is_attempt else {"task": run.topic.id}
            return cls(actor, task | {"session": run.id, "runtime": actor.login}, run.topic.right)
        named = {name: label(value) for name, value in given or () if name != "project"}
        context = {name: value for name, value in named.items() if value}
        if len(lookup.hash_in(context.get("task", ""))) >= 8:  # a shorter one may be a task's number elsewhere
            with suppress(NotFound):
                topic = lookup.topic(actor.project, context["task"], actor.capabilities)[0]
                return cls(actor, context | {"task": topic.id}, topic.right)
        return cls(actor, context)

    @property
    def level(self) -> str:
        return next((each for each in LEVELS if each in self.context), "project")

    @property
    def values(self) -> dict[str, object]:
        """For the conditions above. A run's output goes into Fossil, so it counts as no developer."""
        actor = self.actor
        return {
            "capabilities": "".join(actor.capabilities),
            "develops": actor.sender.role.develops and not actor.run,
            "hosted": actor.clearance.hosted,
            "writer": actor.clearance.writer if actor.clearance.hosted else "",
            "context": json.dumps(self.context),
        }
