"""What a page may offer."""

from changes import rounds, suggestions
from changes.models import CLOSED, OPEN
from changes.status import Status
from core.accounts.people import Actor
from ocxlib.errors import NotAllowed

from . import fixes, posting


def open_to(actor: Actor, status: Status) -> set[str]:
    """The verbs that would work on this change now."""
    change, develops = status.change, actor.sender.role.develops
    try:
        posting.check_may_write(actor, change.topic)
        posts_there = True
    except NotAllowed:
        posts_there = False
    verbs = {"reply": posts_there, "reopen": change.state == CLOSED and develops and posts_there}
    if change.state == OPEN:
        asks = not status.working and rounds.may_ask(status, actor.sender)
        merges = develops and not status.queue_place
        verbs |= {
            "review": posts_there,
            "close": develops and posts_there,
            "merge": merges and not status.holds,
            "override": merges and bool(status.overridable),
            "apply": develops and posts_there and not suggestions.objection(status, actor.login),
            "run_checks": develops and bool(fixes.to_run_again(status) or fixes.to_start(status)),
            "fix_checks": asks and bool(status.failed),
            "fix_conflicts": asks and bool(status.conflicts),
        }
    return {verb for verb, works in verbs.items() if works}
