"""Make a new project while OCX runs."""

from pathlib import Path

from core.accounts import links
from ocxlib import paths, site
from ocxlib.errors import OcxError
from ocxlib.fossil import administration, users
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import SERVER

from . import repository_setup, sync
from .models import Project


def create(name: str, login: str, password: str) -> Project:
    with paths.turn("site"):
        path = free_path(name)
        with administration.new_repository(path, " ".join(name.split()), login, password):
            pass
        project = _list(path)
    links.link_creator(project)
    sync.catch_up(project)
    return project


def adopt(name: str, made: Path) -> Project:
    """Takes in a repository that was built elsewhere in the data folder. The caller mirrors it."""
    with paths.turn("site"):
        path = free_path(name)
        path.hardlink_to(made)  # until it is listed, the second name tells `abandon` whose file this is
        project = _list(path)
        made.unlink()
    return project


def abandon(name: str, made: Path) -> None:
    """Undoes an `adopt` that was cut off."""
    with paths.turn("site"):
        path = _path(name)
        if made.exists() and path.exists() and path.samefile(made) and not is_listed(name):
            for end in ("-wal", "-shm", ""):
                Path(f"{path}{end}").unlink(missing_ok=True)
        made.unlink(missing_ok=True)


def name_for(name: str) -> str:
    if not (plain := site.project_name(name)):
        raise OcxError("A project's name needs a letter from a to z, or a digit. Choose another.")
    return plain


def is_listed(name: str) -> bool:
    return any(each.name == name_for(name) for each in site.load().projects)


def is_or_was_listed(name: str) -> bool:
    return is_listed(name) or name_for(name) in site.load().codes


def free_path(name: str) -> Path:
    if _path(name).exists() and not is_listed(name) and is_or_was_listed(name):
        raise OcxError(f"The project {name_for(name)} is detached. Choose another name, or run `ocx up {_path(name)}`.")
    if _path(name).exists() or is_listed(name):
        raise OcxError(f"There is a project {name_for(name)} already. Choose another name.")
    site.load().check_name(name_for(name))
    return _path(name)


def _path(name: str) -> Path:
    return paths.inside("projects") / f"{name_for(name)}.fossil"


def _list(path: Path) -> Project:
    logins = [SERVER]
    for home in Project.attached()[:1]:
        with home.open() as repository:
            logins += [user.login for user in users.everyone(repository) if user.own and user.capabilities]
    repository_setup.attach(path, logins)
    # The row comes first: the sync worker takes up only a listed project that has one.
    project = Project.objects.get_or_create(name=path.stem)[0]
    wanted = site.load().model_copy(deep=True)
    wanted.add(path)
    with Repository(path) as repository:
        wanted.codes[project.name] = repository.project_code
    wanted.save()
    return project
