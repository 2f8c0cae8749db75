"""What a person or a run can do with a change. Each verb checks their rights, then writes a message in their name."""

from .allowed_actions import open_to
from .finders import Unproposed, branch_in, find, unproposed
from .fixes import ask_agent, run_checks
from .merges import merge
from .proposals import close, propose, reopen
from .reviews import apply_suggestion, reply, resolve, review

__all__ = [
    "Unproposed",
    "apply_suggestion",
    "ask_agent",
    "branch_in",
    "close",
    "find",
    "merge",
    "open_to",
    "propose",
    "reopen",
    "reply",
    "resolve",
    "review",
    "run_checks",
    "unproposed",
]
