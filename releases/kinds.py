"""What differs between kinds of app. The `serve` setting of an app's page names its kind.

`rollout.HostedApp` is the kind of every app that the app host serves. Another Django app may register one that runs
its accepted releases in some other way.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from django.db.models import Subquery

from core.accounts.people import Actor
from ocxlib.protocol import pages

if TYPE_CHECKING:
    from .models import App, Release, Request

KINDS: dict[str, AppKind] = {}
"""By `serve`. It is filled in AppConfig.ready."""


class AppKind(ABC):
    is_hosted = True
    """Whether the app host serves its accepted release. It serves the previews of every kind."""
    operators_only = False
    """Whether only the home project's admins may accept its releases and open its previews."""

    @abstractmethod
    def switch(self, request: Request) -> None:
        """Carries out an `accept` or a `rollback`. Raises Refusal or OcxError to have it declined."""

    def is_switching(self, request: Request) -> bool:
        """Whether it has begun this switch, and must finish it whatever has become of the app's page."""
        return False

    def report_switch(self, request: Request) -> bool:
        """At the terminal: waits and prints the outcome. False if the request's answer is to be awaited instead."""
        return False

    def objection(self, app: App) -> str:
        """Why no release can be accepted now."""
        return ""

    def url(self) -> str:
        """Where its accepted release is found, if it is not hosted."""
        return ""

    def current(self, app: App) -> Release | None:
        return app.releases.filter(hash=Subquery(app.servings.values("release")[:1])).first()

    def installed(self, app: App) -> Release | None:
        """Stands for what ran before the first release, if a rollback can return to that."""
        return None

    def default_build(self, settings: pages.App) -> dict[str, Any]:
        """The fields of the `run` that builds it, if its page names no build."""
        return {}

    def try_out(self, request: Request, settings: pages.App, archive: str, checkin: str) -> None:
        """Raises Refusal if what was built must not be staged."""
        return

    def trial_output(self, request: Request, app: App, actor: Actor) -> str:
        """What a failed `try_out` printed, if this person may read it."""
        return ""

    def clean_up(self) -> None:
        """Removes what it keeps for releases that are no longer needed."""
        return
