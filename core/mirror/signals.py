"""How the apps follow the mirror without being imported by it. The sender is always the Project.

All but the last three are sent inside the mirror's transaction, in the order of receipt.
"""

from django.dispatch import Signal

arrived = Signal()
"""`arrival`: a post or ticket comment holds a message or a near miss."""

mentioned = Signal()
"""`artifact`, `topic`, `mention`: a post with no message begins with @NAME."""

checked_in = Signal()
"""`checkin`: it is new. A rebuild does not send this again."""

page_changed = Signal()
"""`key`, `version`: another version of a configuring page is in force, or None if the page is removed."""

shunned = Signal()
"""`artifact`, `removed`: these rows of its content have just left the mirror."""

caught_up = Signal()
"""Everything received has been read, so it is safe to act."""

settled = Signal()
"""Sent in a thread of the sync worker soon after a change, for slow work. A receiver returns whether it is done."""

sweep = Signal()
"""Sent every few seconds in the server's Celery worker, for what time alone brings about."""

auditing = Signal()
"""`messages`: every one that counted, with its artifact. A receiver returns its findings."""
