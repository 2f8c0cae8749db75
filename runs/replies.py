"""The reply box on a run's page. A mention typed there does what it would do in Fossil's own form."""

from core.accounts.people import Actor
from core.tools import thread_tools
from ocxlib.protocol import message_finder, planner
from patterns.models import Pattern

from . import branches, services, triggers
from .models import Run


def may_answer(actor: Actor, run: Run) -> bool:
    """Whether a reply to this run's answer would continue its agent."""
    rules = Pattern.active(actor.project, run.pattern) if triggers.has_answered(run) else None
    return bool(rules and rules.settings and rules.settings.mention and planner.may_ask(actor.sender, rules))


def reply(actor: Actor, run: Run, text: str, *, go_on: bool, to_agent: bool = False) -> Run | thread_tools.Posted:
    pattern, mention = run.pattern, message_finder.mention(text)
    if to_agent and text.strip() and not (mention and Pattern.active(actor.project, mention.name)):
        mention = message_finder.Mention(run.pattern, text)
    rules = Pattern.active(actor.project, mention.name) if mention else None
    if mention and rules and rules.settings:
        is_heard = rules.settings.session and triggers.is_listening(actor.project, run.thread, mention.name)
        if rules.settings.mention or (mention.name == run.pattern and (go_on or is_heard)):
            pattern, text = mention.name, mention.text
            if not (go_on or is_heard):
                earlier = branches.last_on(actor.project, run.thread, pattern, rather=run.hash)
                fields = branches.continuation(earlier, rules, unasked=True)
                return services.create(actor, pattern, text, thread=run.hash, **fields)
    if go_on:
        return services.create(actor, pattern, text, thread=run.hash, go_on=run)
    return thread_tools.post(actor, text, thread=run.hash)
