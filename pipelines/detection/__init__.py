"""Write a first pipeline file from the files of a check-in. It guesses, so a person reads the result before it runs."""

import math
from dataclasses import dataclass
from textwrap import indent

import yaml
from django.utils.text import slugify

from . import compiled, node, python
from .folder import Draft, Folder

_LANGUAGES = (python.from_manifest, node.draft, compiled.go, compiled.rust)
_MOST_FOLDERS = 8


@dataclass(frozen=True)
class Suggestion:
    found: list[str]
    """Such as `Node in frontend`."""
    text: str
    hosts: list[str]
    needs_git: bool


def suggest(top: Folder) -> Suggestion | None:
    """A job for each language: at the top, or else in each folder just beneath it."""
    drafts = [draft for language in _LANGUAGES if (draft := language(top))]
    below = [
        draft
        for folder in top.projects(_MOST_FOLDERS)
        for language in _LANGUAGES
        if (draft := language(folder)) and draft.language not in (each.language for each in drafts if each.has_tests)
    ]
    # Beside a language's own files, a Makefile mostly calls that language's tools.
    if not drafts and (make := compiled.make(top)) and (not below or top.has_any(*compiled.C, *compiled.CXX)):
        drafts.append(make)
    drafts += below
    if not drafts and (tests := python.from_tests(top)):
        drafts.append(tests)
    if not drafts:
        return None
    jobs: dict[str, Draft] = {}
    for number, draft in enumerate(drafts, 1):
        name = slugify(f"{draft.language} {draft.folder.path}")[:36]
        jobs[f"{name}-{number}" if name in jobs else name] = draft
    return Suggestion(
        found=list(map(_description, drafts)),
        text="jobs:\n" + "\n".join(f"  {name}:\n{indent(_text(draft), '    ')}" for name, draft in jobs.items()),
        hosts=list(dict.fromkeys(f"{host}:443" for each in drafts for host in each.hosts)),
        needs_git=any(each.needs_git for each in drafts),
    )


def _description(draft: Draft) -> str:
    return f"{draft.language} in {draft.folder.path}".removesuffix(" in ") + " (with no tests)" * (not draft.has_tests)


def _text(draft: Draft) -> str:
    folder = draft.folder
    key = [folder.prefix + name for name in draft.cache_key if folder.has(name)]
    fields = {
        "packages": draft.packages,
        "env": draft.env,
        "cache": draft.cache and {"paths": draft.cache} | ({"key": key} if key else {}),
        "steps": [folder.command(step) for step in draft.steps],
        "reports": [folder.prefix + name for name in draft.reports],
    }
    return "".join(
        f"steps:\n{indent(_dump(value, False), '  ')}" if name == "steps" else f"{name}: {_dump(value, True)}"
        for name, value in fields.items()
        if value
    )


def _dump(value: object, on_one_line: bool) -> str:
    return yaml.safe_dump(value, default_flow_style=on_one_line, sort_keys=False, allow_unicode=True, width=math.inf)
