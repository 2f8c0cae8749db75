"""A node's secrets and homes. Each belongs to one project, and may be confined to some of its patterns."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, SealedBox
from pydantic import BaseModel, ValidationError

from nodes import wire
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol.pages import HOME_NAME
from ocxlib.sandbox.secret_encodings import SHORTEST

_LONGEST = 32 << 10
_NAMES = {"secret": r"(?!OCX_)[A-Za-z_][A-Za-z0-9_]{0,99}", "home": HOME_NAME}


def check_value(value: str, advice: str) -> None:
    if not SHORTEST <= len(value) <= _LONGEST or "\0" in value:
        raise OcxError(f"A secret is text of {SHORTEST} to {_LONGEST:,} characters. {advice}")


def of_run(assignment: wire.Assignment, key: PrivateKey) -> dict[str, str]:
    """One that was typed in the dashboard for this pattern goes before the node's own."""
    plan, project = assignment.plan, assignment.lease_id.project

    def value(name: str) -> str:
        if name not in assignment.sealed:
            return SecretStore("secret", project).granted(name, plan.pattern).value
        with suppress(CryptoError, ValidationError):
            secret = wire.Secret.model_validate_json(SealedBox(key).decrypt(assignment.sealed[name]))
            if (secret.project, secret.name) == (project, name):
                return secret.value
        raise OcxError(f'It cannot open the secret "{name}". An admin can type it again on the pattern\'s page.')

    return {name: value(name) for name in plan.all_secrets}


class Entry(BaseModel):
    patterns: list[str] = []
    """Empty is all."""
    value: str = ""


@dataclass(frozen=True)
class SecretStore:
    kind: str
    """`secret` or `home`."""
    project: str

    @property
    def _folder(self) -> Path:
        return paths.inside(f"{self.kind}s/{self.project}")

    def _path(self, name: str) -> Path:
        if not re.fullmatch(_NAMES[self.kind], name):
            allowed = "digits and underscores, and not OCX_ first" if self.kind == "secret" else "digits and dashes"
            raise OcxError(f'"{name[:80]}" cannot name a {self.kind}. Use letters, {allowed}.')
        return self._folder / f"{name}.json"

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("[!.]*.json"))

    def get(self, name: str) -> Entry | None:
        try:
            return Entry.model_validate_json(self._path(name).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise OcxError(f"The file of the {self.kind} {name} is damaged. Remove it, and make it again.") from None

    def put(self, name: str, entry: Entry) -> None:
        if self.kind == "secret":
            check_value(entry.value, "Give it on standard input.")
        paths.write_privately(self._path(name), entry.model_dump_json())

    def remove(self, name: str) -> None:
        if not self._path(name).exists():
            raise OcxError(f"{self.project} has no {self.kind} {name} on this node. Check `ocx {self.kind} list`.")
        self._path(name).unlink()

    def folder(self, name: str) -> Path:
        """A home's files."""
        return self._path(name).with_suffix("")

    def granted(self, name: str, pattern: str | None) -> Entry:
        entry = self.get(name)
        if not entry:
            command = f"ocx {self.kind} {'set' if self.kind == 'secret' else 'shell'} {name} --project {self.project}"
            command += f" --pattern {shlex.quote(pattern)}" if pattern and self.kind == "secret" else ""
            typed = "An admin can type it on the pattern's page in the dashboard. Or on"
            how = typed if pattern and self.kind == "secret" else "On"
            raise OcxError(f'It has no {self.kind} "{name}". {how} that node, run: {command}')
        if entry.patterns and pattern not in entry.patterns:
            raise OcxError(
                f'Its {self.kind} "{name}" is only for the patterns {", ".join(entry.patterns)}. Ask its operator.'
            )
        return entry
