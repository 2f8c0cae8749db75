"""Store artifacts under a receipt in any user's name.

`--localauth` makes Fossil skip its capability checks, so the caller must have made them.
Pushing the same bytes again changes nothing.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from ocxlib import disks
from ocxlib.errors import Busy, DiskFull, OcxError

from . import administration, cards, program, users, wal_permissions
from .repository import Repository


def prestart(path: Path, home: Path) -> None:
    """Call it a few milliseconds before a push, which then takes half as long."""
    program.prestart_xfer(path, "--localauth", home=home)


def push(repository: Repository, login: str, contents: Sequence[bytes], home: Path) -> None:
    user = users.find(repository, login)
    if not user or not user.secret or login in users.CATEGORIES:
        raise OcxError(f"{login} has no account with a password in {repository.path.name}. Ask an admin for one.")
    named = {cards.name_of(content): content for content in contents}
    body = _signed(user, repository.project_code, named)
    try:
        reply = program.xfer(repository.path, "application/x-fossil-debug", body, "--localauth", home=home, seconds=120)
    except OcxError as error:
        if _is_out_of_room(repository, str(error)) or disks.is_full(home):
            raise DiskFull from error
        if "readonly database" in str(error) and (problem := wal_permissions.problem(repository.path)):
            raise Busy(problem) from error
        raise
    administration.drop_outgrown_statistics(repository)
    # Fossil answers 200 to a refusal too, so only the repository can confirm.
    absent = set(named) - {blob.hash for blob in repository.blobs(named)}
    if absent and absent - repository.shunned():
        raise _refusal(repository, reply.decode(errors="replace"))


def _signed(user: users.User, project_code: str, named: dict[str, bytes]) -> bytes:
    rest = b"".join(
        [
            f"push {'0' * 40} {project_code}\n".encode(),
            *(b"file %s %d\n%s" % (name.encode(), len(content), content) for name, content in named.items()),
            f"# {secrets.token_hex(20)}\n".encode(),  # Fossil refuses a nonce that it has seen
        ]
    )
    nonce = hashlib.sha1(rest).hexdigest()
    signature = hashlib.sha1((nonce + user.secret).encode()).hexdigest()
    return f"login {cards.escape(user.login)} {nonce} {signature}\n".encode() + rest


def _is_out_of_room(repository: Repository, said: str) -> bool:
    return "disk is full" in said or disks.is_full(repository.path)


def _refusal(repository: Repository, reply: str) -> OcxError:
    if "locked" in reply:
        return Busy(f"Another program holds the write lock on {repository.path.name}.")
    if _is_out_of_room(repository, reply.replace("\\s", " ")):
        return DiskFull()
    if "readonly" in reply and (problem := wal_permissions.problem(repository.path)):
        return Busy(problem)
    if repository.is_on("localauth"):
        return OcxError(f"Fossil refused the write. Run: fossil settings localauth off -R {repository.path}")
    error = re.search(r"^error (.*)", reply, re.MULTILINE)
    message = error[1].replace("\\s", " ") if error else re.sub(r"<[^>]*>", " ", reply.partition("\r\n\r\n")[2])
    return OcxError(f"Fossil refused the write: {' '.join(message.split())[-300:]}. Run `ocx doctor`.")
