"""Fossil's users, their passwords and their capabilities."""

import hashlib
import hmac
import re
from dataclasses import dataclass

from .repository import Repository

CATEGORIES = ("nobody", "anonymous", "reader", "developer")
OWN_MARK = "ocx-user:"
"""The setting `ocx-user:LOGIN` holds the uid of each user that OCX created. No visitor can write one."""

# The condition of login_search_uid in Fossil's login.c. It compares text, so a date is over from its first second in
# UTC, only the first "expires" counts, and contact information that is NULL fails too.
_UNEXPIRED = "info NOT LIKE '%expires 20%' OR substr(info, instr(lower(info), 'expires') + 8, 10) > datetime('now')"

_IMPLIES = {"s": "a", "a": "bcdefghijklmnopqrtwz234567ACD", "i": "o", "w": "rnc", "k": "jm"}
_IMPLIES |= {"6": "5", "5": "4", "4": "3", "3": "2"}


@dataclass(frozen=True)
class User:
    uid: int
    login: str
    secret: str
    """The stored password. It also signs pushes."""
    capabilities: str
    """The user's own capabilities, without the inherited ones."""
    own: bool
    """OCX created this user."""
    expired: bool

    @property
    def barred(self) -> str:
        """Why Fossil would not let this user sign in, such as "has expired". It is empty for a live account."""
        if self.login in CATEGORIES:
            return "is a category of users"
        if not self.capabilities:
            return "has no capability"
        if not self.secret:
            return "has no password"
        return "has expired" if self.expired else ""

    @property
    def is_person(self) -> bool:
        return not self.own and self.login not in CATEGORIES

    @property
    def enabled(self) -> bool:
        return not self.barred


def everyone(repository: Repository, *logins: str) -> list[User]:
    """All users in the order of their creation, or only those with these logins."""
    among = f"WHERE login IN ({', '.join('?' * len(logins))})" if logins else ""
    rows = repository.query(
        f"""SELECT uid, login, CAST(coalesce(pw, '') AS TEXT), coalesce(cap, ''),
              EXISTS (SELECT 1 FROM config WHERE name = ? || login AND CAST(value AS INTEGER) = uid),
              ({_UNEXPIRED})
            FROM user {among} ORDER BY uid""",
        OWN_MARK,
        *logins,
    )
    return [
        User(uid, name, secret, capabilities, bool(own), not unexpired)
        for uid, name, secret, capabilities, own, unexpired in rows
    ]


def find(repository: Repository, login: str) -> User | None:
    return next(iter(everyone(repository, login)), None)


def contact(repository: Repository, login: str) -> str:
    return str(repository.value("SELECT CAST(info AS TEXT) FROM user WHERE login = ?", login) or "")


def address(repository: Repository, login: str) -> str:
    """The first e-mail address in a user's contact information."""
    return address_in(contact(repository, login))


def address_in(text: str) -> str:
    """Only a whole word will do, since a part of an address is someone else's."""
    address = r"(?a:[\w.+'&%-]{1,64}@(?:[\w-]{1,63}\.)+[A-Za-z][A-Za-z\d-]{0,61}[A-Za-z\d])"
    part = r"[\w@.+'&%=!#$?^~\u0300-\u036f-]"
    found = re.search(
        rf"(?<!{part})(?<![a-zA-Z\d][/*`\u2019\xad\u200b-\u200d]){address}(?!\.?[\w@\u0300-\u036f-])", text[:10_000]
    )
    return found[0] if found and len(found[0]) <= 254 else ""


def capabilities(repository: Repository, login: str) -> frozenset[str]:
    """Every capability that Fossil would grant this login now. An unknown or disabled one gets nobody's."""
    return capabilities_of(repository, login)[login]


def capabilities_of(repository: Repository, *logins: str) -> dict[str, frozenset[str]]:
    found = {user.login: user for user in everyone(repository, *logins, *CATEGORIES)}
    own = {login: user.capabilities for login, user in found.items() if user.enabled}
    return {login: _granted(own.get(login), found) for login in logins}


def capabilities_once_live(repository: Repository, user: User) -> frozenset[str]:
    return _granted(user.capabilities, {each.login: each for each in everyone(repository, *CATEGORIES)})


def every_capability_set(repository: Repository) -> set[frozenset[str]]:
    """Those of each person, of a visitor, and of a visitor who has signed in as anonymous."""
    found = {user.login: user for user in everyone(repository)}
    # An expired account counts: Fossil still honours its cookie, and lets it pull.
    own = {user.capabilities for user in found.values() if user.login not in CATEGORIES and not user.own}
    return {_granted(capabilities, found) for capabilities in (None, "", *own)}


def _granted(own: str | None, by_login: dict[str, User]) -> frozenset[str]:
    """`own` is None for a visitor who has not signed in."""
    category = {name: by_login[name].capabilities if name in by_login else "" for name in CATEGORIES}
    granted = set(category["nobody"])
    if own is not None:
        granted |= set(own + category["anonymous"])
    implies = _IMPLIES | {"u": category["reader"], "v": category["developer"]}
    while more := {each for held in granted for each in implies.get(held, "")} - granted:
        granted |= more
    return frozenset(granted)


def password_hash(project_code: str, login: str, password: str) -> str:
    return hashlib.sha1(f"{project_code}/{login}/{password}".encode()).hexdigest()


def password_matches(repository: Repository, user: User, password: str) -> bool:
    """Whether or not the account is live."""
    # Fossil 2.21 keeps a new repository's first password in the clear.
    given = password_hash(repository.project_code, user.login, password) if len(user.secret) == 40 else password
    return bool(password) and hmac.compare_digest(given.encode(), user.secret.encode())
