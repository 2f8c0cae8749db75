"""Attach a repository: OCX's own users, WAL and the point of attachment, and nothing else."""

from collections.abc import Iterable
from pathlib import Path

from django.utils.crypto import salted_hmac

from ocxlib.errors import OcxError
from ocxlib.fossil import administration, users, wal_permissions
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import NODE_PREFIX, SERVER

from . import write_lock
from .sync import ATTACHED_AT

_SALT = "ocx-salt:"


def own_password(repository: Repository, login: str) -> str:
    """Derived from the secret key, so that there is no other secret to store."""
    salted = login + repository.setting(_SALT + login)
    # Fossil's client would take 40 characters for a hash.
    return salted_hmac("ocx.fossil-user", salted, algorithm="sha256").hexdigest()[:32]


def give_passwords(repository: Repository, salts: dict[str, str]) -> None:
    """Makes these users, each with the password that follows from its salt. It writes only what differs."""
    for login, salt in salts.items():
        user = users.find(repository, login)
        is_done = repository.setting(_SALT + login) == f"/{salt}" and _is_as_it_should_be(repository, login)
        if not is_done and (not user or user.own):  # `ocx doctor` names a person who has that login
            write_lock.require_free(repository)
            administration.set_setting(repository, _SALT + login, f"/{salt}")
            attach(repository.path, [login])


def _capabilities(login: str) -> str:
    return "go" if login.startswith(NODE_PREFIX) else ""  # a node may only clone and pull


def _is_as_it_should_be(repository: Repository, login: str) -> bool:
    user = users.find(repository, login)
    secret = users.password_hash(repository.project_code, login, own_password(repository, login))
    return bool(user and (user.capabilities, user.secret) == (_capabilities(login), secret))


def check(path: Path, logins: Iterable[str]) -> None:
    """Raises if attaching would fail or do harm. Changes nothing."""
    if path.is_file() and (problem := wal_permissions.problem(path)):
        raise OcxError(problem)
    with Repository(path) as repository:
        if not repository.project_code or not repository.has_table("rcvfrom"):
            raise OcxError(f"{path} is not a Fossil repository. Name the .fossil file, not a checkout's database.")
        if repository.is_on("localauth"):
            raise OcxError(
                f"OCX cannot write to {path.name} while its localauth setting is on. "
                f"Run: fossil settings localauth off -R {path}"
            )
        check_logins(repository, logins)


def check_logins(repository: Repository, logins: Iterable[str]) -> None:
    for login in logins:
        user = users.find(repository, login)
        if user and not user.own:
            raise OcxError(
                f"{repository.path.name} has a user {login} that OCX did not create, and OCX needs that login. "
                "Rename the user under Admin, Users in Fossil."
            )


def attach(path: Path, logins: list[str]) -> list[str]:
    """Safe to repeat. Returns what it changed."""
    check(path, logins)
    changes = []
    with Repository(path) as repository:
        if not repository.setting(ATTACHED_AT):
            administration.set_setting(repository, ATTACHED_AT, str(repository.last_receipt()))
        if not administration.uses_wal(repository):
            administration.turn_on_wal(repository)
            changes.append("turned on WAL")
        for login in logins:
            if not _is_as_it_should_be(repository, login):
                user, was_known = users.find(repository, login), repository.setting(users.OWN_MARK + login)
                password = own_password(repository, login)
                administration.set_user(repository, login, _capabilities(login), password, own=True)
                if login == SERVER and was_known not in ("", repository.setting(users.OWN_MARK + login)):
                    # Its earlier answers now name someone else, so their requests would look unanswered.
                    administration.set_setting(repository, ATTACHED_AT, str(repository.last_receipt()))
                changes.append(f"{'reset' if user else 'added'} the user {login}")
    return changes


def warnings(repository: Repository) -> list[str]:
    found = []
    if "o" in users.capabilities(repository, "nobody"):
        found.append(
            "Anyone who reaches its Fossil can pull every post and log, because nobody has the capability o. "
            "To keep them private, move nobody's capabilities to reader and developer, under Admin, Users in Fossil."
        )
    people = [user.login for user in users.everyone(repository) if user.enabled and not user.own]
    rights = {login: users.capabilities(repository, login) for login in people}
    if unheard := [login for login, capabilities in rights.items() if "i" in capabilities and "4" not in capabilities]:
        found.append(
            f"These developers lack forum rights, so their posts are refused or held: {', '.join(unheard)}. "
            "Give them the capability 4 under Admin, Users in Fossil."
        )
    return found
