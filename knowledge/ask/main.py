"""One question, from standard input to its checked answer."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from nodes.guest.clients import TEXT, Refused, Stop, record, tool
from nodes.guest.model import TooLong

from . import actions, follow_ups, retrieval, roles, router, verification
from .actions import QuestionContext
from .follow_ups import Turn
from .model_client import ModelClient, emit
from .router import KNOWLEDGE, PLAIN, SMALL_TALK, Skill
from .sources import CHARACTERS, Source

_NOTHING = "I found nothing relevant to this question in what you may read. Try other words, or ask a person."
_NO_MODEL = "No model is configured, so this is no answer. These are the best passages."
_GREETING = "Hello. Ask me about this project, and I will answer from its pages, with the sources."
_PASSAGE_CHARACTERS = 700
_SHORTENINGS = 3
_QUESTION_CHARACTERS = 4000
_GATHER_FOR = {"read_file": ("files", "documents"), "fetch_url": ("web",), "search_web": ("web",)}


class Answerer:
    def __init__(self, model: ModelClient, context: QuestionContext, earlier: Sequence[Turn] = ()) -> None:
        self._model, self._context, self._question = model, context, context.question
        self._earlier = earlier
        self.sources: list[Source] = []
        self._errors: list[str] = []

    def answer(self) -> str:
        known = router.skills()
        route = router.route(self._model, self._context, known)
        if route in ("list_files", "run_code") and not self._context.may_read_code:
            route = KNOWLEDGE
        emit("step", text=f"It is taken as {route.replace('_', ' ')}.", route=route)
        if route == SMALL_TALK and router.is_greeting(self._question):
            return _GREETING
        if route == "list_files":
            return actions.list_files()
        if route == "catalogue":
            return actions.catalogue(self._question)
        if route == "run_code" and (code := self._code()):
            return actions.run_code(code)
        # Only now, because earlier answers quote pages, and no page may choose an action.
        self._question = follow_ups.standing_alone(self._model, self._question, self._earlier)
        if route == SMALL_TALK and not retrieval.search([self._question], []):
            return _GREETING
        skill = known.get(route) or Skill(KNOWLEDGE, "", "", gather=_GATHER_FOR.get(route, PLAIN.gather))
        text = self._fitted(skill)
        cut = [
            f"Only the first {CHARACTERS:,} characters of {_title(each)} were read."
            for each in self.sources
            if each.is_cut
        ]
        return "\n\n".join([text, *self._errors, *cut])

    def _fitted(self, skill: Skill) -> str:
        """A token can be a single character, as in Chinese. Then the model gets less of each source."""
        for _ in range(_SHORTENINGS):
            with suppress(TooLong):
                return self._grounded(skill)
            emit("step", text="The sources do not fit the model's context, so they are shortened.")
            self._model.room //= 2
            self._errors.clear()
        return self._grounded(skill)

    def _code(self) -> str:
        if self._context.code:
            return self._context.code
        system = "Write a short Python program that prints the answer. The project's files are in /src. Answer in JSON."
        request = self._model.request("Programmer", system, self._question, record(code=TEXT))
        return str(self._model.choose(request).get("code") or "") if self._model.is_configured else ""

    def _named_sources(self, skill: Skill) -> list[Source]:
        context, steps = self._context, list[Callable[[], Source | list[Source]]]()
        if "files" in skill.gather:
            steps += [partial(context.read_file, path) for path in context.named_files()]
            steps += [partial(Source, "question", "The question's code", context.code)] * bool(context.code)
        if "documents" in skill.gather:
            steps += [partial(context.read_attachment, each) for each in context.named_attachments(or_own=not steps)]
        if "web" in skill.gather:
            steps += [partial(actions.fetch, url) for url in context.urls]
            steps += [partial(actions.search_web, context.question)] * (context.asks_for_web and not context.urls)
        found: list[Source] = []
        if len(steps) > retrieval.MOST:
            raise Stop(f"The question names {len(steps)} files or addresses. Name at most {retrieval.MOST} at a time.")
        for step in steps:
            try:
                found += each if isinstance(each := step(), list) else [each]
            except Refused as error:
                self._errors.append(str(error))
        return found

    def _gather(self, named: list[Source], queries: list[str]) -> None:
        most = retrieval.pages_for(self._model) if self._model.is_configured else retrieval.FEWEST
        most = max(most, len(named) + 2 * bool(queries))
        # A poor split must not hide what the question itself finds.
        hits = queries and (retrieval.search(queries, self._errors) or retrieval.search([self._question], self._errors))
        self.sources = named + retrieval.read(hits or [], most - len(named))
        room = self._model.room - len(self._question)
        for number, source in enumerate(sorted(self.sources, key=lambda each: len(each.text))):
            share = max(room // (len(self.sources) - number) - len(source.title) - 30, 200)
            source.narrow(
                " ".join([self._question, *queries]), share if self._model.is_configured else _PASSAGE_CHARACTERS
            )
            room -= source.length + len(source.title) + 30  # what a short one leaves goes to the longer ones
        emit("sources", sources=[source.record() for source in self.sources], queries=queries)

    def _grounded(self, skill: Skill) -> str:
        model, question, named = self._model, self._question, self._named_sources(skill)
        # An address may be only an example, and a skill's phrase only a turn of speech. Then the pages may answer.
        if self._errors and not named and "pages" not in skill.gather and not self._context.is_more_than_urls:
            raise Stop(" ".join(self._errors))
        skill = PLAIN if "files" in skill.gather and not named else skill
        emit("step", text="Searching.")
        queries = retrieval.split(model, question) if "pages" in skill.gather or not named else []
        if queries and not model.is_configured and question != self._context.question:  # it may stand alone after all
            queries += retrieval.split(model, self._context.question)
        named += retrieval.records(self._context.question, self._context.pattern) if queries else []
        self._gather(named, queries)
        if not self.sources:
            return _NOTHING
        if not model.is_configured:
            passages = (
                f"**[{number}]** {_title(each)}\n\n{each.as_quotation()}" for number, each in enumerate(self.sources, 1)
            )
            return "\n\n".join([_NO_MODEL, *passages])
        draft = roles.draft(model, question, self.sources, skill)
        for _ in range(skill.rounds - 1):
            queries = list(dict.fromkeys([*queries, *retrieval.split(model, question, draft)]))
            self._gather(named, queries)
            draft = roles.draft(model, question, self.sources, skill)
        if not verification.sentences(draft):
            raise Stop("The model wrote no draft. Raise MODEL_TOKENS, or use another model.")
        review, flagged = roles.review(model, question, self.sources, draft)
        self._errors += [review] * (review == roles.UNREVIEWED)
        text = roles.synthesize(model, question, draft, review) or draft
        return verification.checked(text, [f"{each.title}\n{each.text}" for each in self.sources], flagged)


def _title(source: Source) -> str:
    return "`" + " ".join(source.title.replace("`", "'").split())[:120] + "`"


def _listed(sources: list[Source]) -> str:
    """For the post, where a hash in brackets is a link to that version."""
    lines = [
        f"{number}. {_title(source)}" + (f" [{source.id[:10]}](/info/{source.id})" if source.id else "")
        for number, source in enumerate(sources, 1)
    ]
    return "\n\nSources:\n\n" + "\n".join(lines) if lines else ""


def main() -> int:
    usage: dict[str, int] = {}
    try:
        run, model = json.loads(sys.stdin.readline()), ModelClient()
        usage, own = model.usage, {"thread": "", "pattern": ""}
        if not 0 < len(question := (run.get("prompt") or "").strip()) <= _QUESTION_CHARACTERS:
            raise Stop(f"A question is the run's prompt, and has 1 to {_QUESTION_CHARACTERS:,} characters. Ask again.")
        with suppress(Refused):
            own = tool("status", run=run["id"])["run"]
        context = QuestionContext(question, own["thread"], own["pattern"])
        answerer = Answerer(model, context, follow_ups.earlier_turns(run, context.pattern))
        text = answerer.answer()
        posted, status = text + _listed(answerer.sources), 0
    except (Stop, Refused) as error:
        text, posted, status = str(error), str(error), 1
    emit("result", text=text, answer=posted, **usage)
    return status
