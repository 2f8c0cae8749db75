"""What a person signs in with, besides Fossil's password.

It is a setting of the home repository, which no clone gets. In OCX's database, which may be deleted, a second factor
could be lost without a word.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, ConfigDict

from ocxlib import paths
from ocxlib.fossil import user_edits, users

from . import links, people

_SETTING = "ocx-sign-in-secrets:"  # OCX's own preview is given no setting with "secret" in its name


class Credentials(BaseModel):
    model_config = ConfigDict(extra="allow")  # after a rollback, what a later version added is kept

    uid: int
    password: str = ""
    """The hash of a password that only the dashboard takes."""
    beside: str = ""
    """A digest of Fossil's password when `password` was set. One that is set in Fossil later takes its place."""
    totp_secret: str = ""
    last_step: int = 0
    """Of the last code that was accepted, so that none works twice."""
    recovery_digests: list[str] = []
    wrong_codes: int = 0
    paused_until: float = 0
    identity: tuple[str, str] | None = None
    """An OpenID provider's issuer and subject."""
    invitation_digest: str = ""
    invited_until: float = 0


def _parse(user: users.User, stored: str) -> Credentials:
    found = Credentials.model_validate_json(stored) if stored else None
    return found if found and found.uid == user.uid else Credentials(uid=user.uid)


def of(user: users.User) -> Credentials:
    with people.open_home() as home:
        return _parse(user, home.setting(_SETTING + user.login))


def everyones() -> dict[users.User, Credentials]:
    with people.open_home() as home:
        stored = user_edits.notes(home, _SETTING)
        return {user: _parse(user, stored[user.login]) for user in users.everyone(home) if user.login in stored}


@contextmanager
def editing(user: users.User) -> Iterator[Credentials]:
    """One block at a time on the whole server. Nothing is saved if it raises."""
    with paths.turn("credentials"):
        yield (found := of(user))
        with people.open_home() as home:
            user_edits.set_note(home, _SETTING + user.login, found.model_dump_json())


def forget_deleted() -> None:
    """Fossil gives the newest user's uid out again, so nothing may wait for the next person with that login."""
    with people.open_home() as home:
        for login in user_edits.notes(home, _SETTING):
            if not users.find(home, login):
                user_edits.set_note(home, _SETTING + login, "")
    links.forget_deleted()
