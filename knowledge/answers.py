"""Ask a question, and read the answer from its run's output."""

import json
from dataclasses import dataclass, field
from typing import Any

from core.accounts.people import Actor
from ocxlib.errors import NotFound, OcxError
from ocxlib.protocol import output
from ocxlib.protocol.strict_json import cleaned
from patterns.models import Pattern
from runs import logs, services
from runs.models import Run

PATTERN = "ask"
PROGRAM = "ocx-ask"
_AROUND = 20


@dataclass
class Answer:
    """As far as it has got. A program wrote it, so nothing here is trusted."""

    step: str = ""
    question: str = ""
    """What a follow-up was taken to mean."""
    text: str = ""
    posted: str = ""
    """The checked text with a list of its sources, once there is one."""
    draft: str = ""
    review: str = ""
    critic: str = ""
    sources: list[dict[str, Any]] = field(default_factory=list)


def patterns_for(actor: Actor) -> list[str]:
    usable = (each for each in Pattern.objects.filter(project=actor.project) if each.is_open_to(actor.sender))
    return sorted((each.name for each in usable if each.settings.get("command") == [PROGRAM]), key=PATTERN.__ne__)


def ask(actor: Actor, question: str, pattern: str = "", thread: str = "") -> Run:
    if not question.strip():
        raise OcxError("The question is empty. Write one.")
    if not pattern.strip() and not Pattern.active(actor.project, PATTERN):
        raise NotFound(f"There is no pattern {PATTERN}. An admin installs it from the library, on the Patterns page.")
    return services.create(actor, pattern.strip() or PATTERN, question, thread=thread)


def around(actor: Actor, run: Run) -> tuple[list[Run], list[Run]]:
    """The questions before it on its thread, and those after it. Oldest first."""
    asked = Run.objects.visible_to(actor).filter(thread=run.thread, plan__command=[PROGRAM]).order_by("position")
    earlier = asked.filter(position__lt=run.position).reverse()[:_AROUND]
    return list(earlier)[::-1], list(asked.filter(position__gt=run.position)[:_AROUND])


def of(run: Run) -> Answer:
    answer = Answer()
    with logs.open_log(run) as log:
        lines = output.clip(log, 4 * output.LOG_BYTES).splitlines()
    for line in lines:
        try:
            event = cleaned(json.loads(line))
        except (ValueError, RecursionError):
            continue
        match event:
            case {"type": "step", "text": str(text)}:
                answer.step = text
            case {"type": "question", "text": str(text)}:
                answer.question = text
            case {"type": "sources", "sources": list(sources)}:
                answer.sources = [_source(each) for each in sources[:50] if isinstance(each, dict)]
            case {"type": "draft", "text": str(text)}:
                answer.draft = text
            case {"type": "review", "text": str(text), "critic": str(critic)}:
                answer.review, answer.critic = text, critic
            case {"type": "text", "text": str(text)}:
                answer.text += text
            case {"type": "result", "text": str(text), "answer": str(posted)}:
                answer.text, answer.posted = text, posted
    return answer


def _source(given: dict[str, Any]) -> dict[str, Any]:
    words = {name: str(given.get(name) or "")[:400] for name in ("id", "kind", "title", "pack")}
    return words | {name: each if type(each := given.get(name)) is int else 0 for name in ("offset", "length")}
