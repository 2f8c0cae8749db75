"""Codes from an authenticator app (TOTP), and recovery codes."""

import math
import re
import secrets
import time
import unicodedata

import pyotp

from ocxlib.errors import OcxError
from ocxlib.fossil import users

from . import credentials, tokens

_STEP_SECONDS = 30
_RECOVERY_CODES = 10
_FREE_GUESSES = 5


def _plain(typed: str) -> str:
    return re.sub(r"[\s-]", "", unicodedata.normalize("NFKC", typed)).lower()


def step_of(secret: str, typed: str) -> int:
    """The time step whose code this is, or 0. A clock may be off by one step."""
    now, totp = int(time.time()) // _STEP_SECONDS, pyotp.TOTP(secret)
    steps = (now + 1, now, now - 1)
    return next((step for step in steps if pyotp.utils.strings_equal(totp.generate_otp(step), _plain(typed))), 0)


def turn_on(account: users.User, secret: str, step: int) -> list[str]:
    """Returns the recovery codes. The caller must have taken the password out of Fossil."""
    with credentials.editing(account) as theirs:
        theirs.totp_secret, theirs.last_step, theirs.wrong_codes, theirs.paused_until = secret, step, 0, 0
    return renew_recovery_codes(account)


def renew_recovery_codes(account: users.User) -> list[str]:
    codes = ["-".join(secrets.token_hex(2) for _ in range(4)) for _ in range(_RECOVERY_CODES)]
    with credentials.editing(account) as theirs:
        theirs.recovery_digests = [tokens.digest(_plain(code)) for code in codes]
    return codes


def turn_off(account: users.User) -> None:
    with credentials.editing(account) as theirs:
        theirs.totp_secret, theirs.recovery_digests = "", []


def spend(account: users.User, typed: str) -> None:
    """Raises unless it is an unused code. Guesses are counted for the account, whatever address they come from."""
    with credentials.editing(account) as theirs:
        if (wait := theirs.paused_until - time.time()) > 0:
            raise OcxError(f"There were too many wrong codes. Try again in {math.ceil(wait / 60)} min.")
        step = step_of(theirs.totp_secret, typed) if theirs.totp_secret else 0
        if step > theirs.last_step:
            theirs.last_step, theirs.wrong_codes = step, 0
        elif (digest := tokens.digest(_plain(typed))) in theirs.recovery_digests:
            theirs.recovery_digests.remove(digest)
            theirs.wrong_codes = 0
        else:
            theirs.wrong_codes += 1
            if (beyond := theirs.wrong_codes - _FREE_GUESSES) >= 0:
                theirs.paused_until = time.time() + 60 * 2 ** min(beyond, 10)
    if theirs.wrong_codes:
        raise OcxError("That code is wrong, or was used before. Type the app's next one, or a recovery code.")
