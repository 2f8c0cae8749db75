"""The reply box on a run's page. A mention typed there does what it would do in Fossil's own form."""

from ocxweb.accounts.people import Actor
from ocxweb.protocol import finder
from ocxweb.tools import conversing
from patterns.models import Pattern

from . import branches, triggers, verbs
from .models import Run


def reply(actor: Actor, run: Run, text: str, *, go_on: bool) -> Run | conversing.Posted:
    pattern, mention = run.pattern, finder.mention(text)
    rules = Pattern.in_force(actor.project, mention.name) if mention else None
    if mention and rules and rules.settings and (rules.settings.mention or mention.name == run.pattern):
        pattern, text = mention.name, mention.text
        if not go_on and not (rules.settings.session and triggers.is_listening(actor.project, run.thread, pattern)):
            fields = branches.going_on(actor.project, run.thread, rules, unasked=pattern)
            return verbs.create(actor, pattern, text, thread=run.hash, **fields)
    if go_on:
        return verbs.create(actor, pattern, text, thread=run.hash, go_on=True)
    return conversing.post(actor, text, thread=run.hash)
