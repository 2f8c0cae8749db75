"""A person's one password, in every project.

Fossil asks for no second factor. So for a person who has one, only the dashboard takes their password, and Fossil gets
a random one.
"""

import secrets

from django.contrib.auth.hashers import check_password, is_password_usable, make_password

from ocxlib.fossil import user_edits, users

from . import credentials, links, people, postponed

_UNSET = "unset-"


def _secret_digest(account: users.User) -> str:
    """Without the secret key, whose loss must not turn Fossil's password into the dashboard's."""
    return users.password_hash("", account.login, account.secret)


def is_separate(account: users.User) -> bool:
    """Whether the dashboard has a password of its own for them, or takes none."""
    return credentials.of(account).beside == _secret_digest(account)


def has_one(account: users.User) -> bool:
    return not is_separate(account) or is_password_usable(credentials.of(account).password)


def matches(account: users.User, password: str) -> bool:
    if is_separate(account):
        return check_password(password, credentials.of(account).password)
    with people.open_home() as home:
        return users.password_matches(home, account, password)


def change(account: users.User, password: str | None) -> str:
    """Ends every sign-in. None is for a person who signs in only through the provider.

    Returns the random password that Fossil got in its place, if it did.
    """
    if password is None or credentials.of(account).totp_secret:
        return separate(account, password)
    _set_in_fossil(account.login, password)
    with credentials.editing(account) as theirs:
        theirs.password = theirs.beside = theirs.invitation_digest = ""
    return ""


def separate(account: users.User, password: str | None) -> str:
    """Takes it out of Fossil, and returns the random one that Fossil gets."""
    return _separate(account, make_password(password))


def renew_for_fossil(account: users.User) -> str:
    """For a person whose password `is_separate`."""
    return _separate(account, credentials.of(account).password)


def _separate(account: users.User, hashed: str) -> str:
    with credentials.editing(account) as theirs:
        _set_in_fossil(account.login, made := secrets.token_hex(16))
        theirs.password, theirs.invitation_digest = hashed, ""
        theirs.beside = _secret_digest(links.linked(account.login)[0].user)
    return made


def _set_in_fossil(login: str, password: str) -> None:
    finish_changes()  # or an earlier one would end this password later
    accounts, unread = links.search(login)
    postponed.add(postponed.PASSWORD, unread, login, by=login)
    for each in reversed([each for each in accounts if each.is_linked]):  # home last, so that a failure can be retried
        with each.project.open() as repository:
            user_edits.set_secret(repository, each.user, users.password_hash(repository.project_code, login, password))


def finish_changes() -> None:
    """Ends the old password in a project that missed a change. It gets the new one at the person's next sign-in."""
    postponed.finish(postponed.PASSWORD, lambda account, _: _unset(account))


def _unset(account: links.Account) -> None:
    with account.project.open() as repository:
        user_edits.set_secret(repository, account.user, placeholder())


def placeholder() -> str:
    """For a new account of someone whose password OCX cannot know until they next type it."""
    return _UNSET + secrets.token_hex(24)


def link_elsewhere(account: users.User, password: str) -> bool:
    """Whether it is the password of an account that was not linked yet. No such password may skip a second factor."""
    proven = links.link_by_password(account.login, password)
    for each in proven if credentials.of(account).totp_secret else []:
        _unset(each)
    return bool(proven)


def spread(account: users.User, password: str) -> bool:
    """Takes the password that a person has just proved. True if it had to be taken out of Fossil."""
    links.link_by_password(account.login, password, wait=False)
    has_factor, is_fossils = bool(credentials.of(account).totp_secret), not is_separate(account)
    for each in links.linked(account.login):
        with each.project.open() as repository:
            if has_factor and users.password_matches(repository, each.user, password):
                return bool(separate(account, password))
            if is_fossils and not has_factor and each.user.secret.startswith(_UNSET) and not each.project.held_up:
                secret = users.password_hash(repository.project_code, account.login, password)
                user_edits.set_secret(repository, each.user, secret)
    return False
