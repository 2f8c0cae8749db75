"""How far an app's last switch got. With it, a crash neither undoes a switch nor repeats a migration."""

from typing import Literal

from pydantic import BaseModel

from ocxlib import paths

from . import state_files
from .spec import Spec, folder_of

_NAME = "switch.json"


class Record(BaseModel):
    request: str
    spec: Spec
    step: Literal["migrating", "migrated", "restoring", "done", "failed"]
    fault: str = ""

    def save(self) -> None:
        paths.write_privately(folder_of(*self.spec.app_key) / _NAME, self.model_dump_json(), durable=True)


def load(project: str, app: str) -> Record | None:
    return state_files.read(Record, paths.data() / f"apps/{project}/{app}/{_NAME}")


def everyones() -> list[Record]:
    return list(filter(None, (state_files.read(Record, path) for path in paths.data().glob(f"apps/*/*/{_NAME}"))))
