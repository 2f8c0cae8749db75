"""Decide what kind of question it is: by a quick rule, then by the model, and as knowledge when in doubt."""

import json
import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from nodes.guest.clients import Json, Stop, one_of, record

from .actions import COURTESIES, QuestionContext
from .model_client import ModelClient

KNOWLEDGE, SMALL_TALK = "knowledge", "small_talk"
_GREETING = re.compile(
    r"\W*((hi|hello|hey|good (morning|afternoon|evening)|thanks?( you)?( a lot| very much)?|bye|goodbye|ok(ay)?|cheers"
    r"|how are you|who are you|there|ocx)\b\W*)+",
    re.IGNORECASE,
)
_RULES = {
    "run_code": rf"^\W*{COURTESIES}(run|execute)\b[^\n]*+\s*```",
    "list_files": rf"^\W*{COURTESIES}(list|show)( me)?( all)?( the)? files\W*$",
    "catalogue": rf"^\W*{COURTESIES}((list|show|browse)( me)?( all)?( the)? (packs|catalog(ue)?)"
    r"|(which|what) packs (are there|exist|do (we|you) have))\W*$",
}
_GATHERED = ("pages", "files", "documents", "web")
_EXAMPLES: tuple[tuple[str, Json], ...] = (
    ("How do I reset my password?", {"route": KNOWLEDGE}),
    ("Lovely day, isn't it?", {"route": SMALL_TALK}),
    ("Who signs a release, and why?", {"route": KNOWLEDGE}),
)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    instructions: str
    phrases: tuple[str, ...] = ()
    """A question that has one needs no model to find this skill."""
    gather: tuple[str, ...] = ("pages",)
    rounds: int = 1


PLAIN = Skill(KNOWLEDGE, "any question about the project", "")


def skills() -> dict[str, Skill]:
    """The shipped ones, and those in the pattern's `files`."""
    shipped = (resources.files(__package__) / "skills").iterdir()
    found = {}
    for path in (*sorted(shipped, key=str), *sorted(Path.home().glob("skills/*.json"))):
        try:
            skill = Skill(name=path.name.removesuffix(".json"), **json.loads(path.read_text(encoding="utf-8-sig")))
            lists = isinstance(skill.phrases, list | tuple) and all(isinstance(each, str) for each in skill.phrases)
            if not lists or not set(skill.gather) <= set(_GATHERED) or skill.rounds not in (1, 2, 3):
                raise ValueError(f'"phrases" is a list, "gather" one of {", ".join(_GATHERED)}, and "rounds" 1 to 3')
        except (ValueError, TypeError) as error:
            raise Stop(f"The skill {path.name} is not valid: {error}. Correct it in the pattern's files.") from None
        found[skill.name] = skill
    return found


def actions_for(context: QuestionContext) -> dict[str, str]:
    """A small model chooses from a menu almost at random, so each needs a hint in the question."""
    offered, words = {}, set(re.findall(r"\w+", context.question.lower()))
    if words & {"pack", "packs", "catalog", "catalogue", "topics"}:
        offered["catalogue"] = "list the packs of pages"
    if context.files and words & {"files", "folder", "folders", "directory", "directories", "checkout"}:
        offered["list_files"] = "list the project's files"
    if context.files:
        offered["run_code"] = "compute something with a Python program"
    if context.named_files() or context.named_attachments():
        offered["read_file"] = "read the file that the question names"
    if context.urls:
        offered["fetch_url"] = "read the web page that the question names"
    if context.asks_for_web:
        offered["search_web"] = "search the web"
    return offered


def is_greeting(question: str) -> bool:
    return len(question) < 100 and bool(_GREETING.fullmatch(question))


def route(model: ModelClient, context: QuestionContext, known: dict[str, Skill]) -> str:
    question = context.question
    if is_greeting(question):
        return SMALL_TALK
    actions, plain = actions_for(context), " ".join(question.lower().split())
    quick = [name for name, rule in _RULES.items() if re.search(rule, question, re.IGNORECASE) and name in actions]
    quick += [
        name
        for name, skill in known.items()
        if any(re.search(rf"\b{re.escape(each.lower())}\b", plain) for each in skill.phrases)
    ]
    quick += [name for name in ("fetch_url", "search_web", "read_file") if name in actions]
    if quick or not model.is_configured:
        return next(iter(quick), KNOWLEDGE)
    choices = {KNOWLEDGE: PLAIN.description, SMALL_TALK: "a greeting, or chat", **actions}
    choices |= {name: skill.description for name, skill in known.items()}
    menu = "\n".join(f"{name}: {text}" for name, text in choices.items())
    system = f"Choose how to handle the message. When in doubt, choose {KNOWLEDGE}. Answer in JSON.\n{menu}"
    chosen = model.choose(model.request("Router", system, question, record(route=one_of(list(choices))), _EXAMPLES))
    return next((name for name in choices if name == chosen.get("route")), KNOWLEDGE)
