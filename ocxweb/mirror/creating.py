"""Make a new project while OCX runs."""

from ocxweb import folders, site
from ocxweb.errors import OcxError
from ocxweb.fossil import administer, users

from . import attaching, sync
from .models import Project


def create(name: str, login: str, password: str) -> Project:
    with folders.Lock(folders.inside("locks") / "site"):
        wanted, plain = site.load().model_copy(deep=True), site.project_name(name)
        path = folders.inside("projects") / f"{plain}.fossil"
        if not plain:
            raise OcxError("A project's name needs a letter from a to z, or a digit. Choose another.")
        if path.exists() or any(each.name == plain for each in wanted.projects):
            raise OcxError(f"There is a project {plain} already. Choose another name.")
        with Project.attached()[0].open() as home:
            logins = [user.login for user in users.everyone(home) if user.own and (user.letters or user.login == "ocx")]
        with administer.new_repository(path, " ".join(name.split()), login, password):
            pass
        attaching.attach(path, logins)
        wanted.add(path)
        wanted.save()
    project = Project.objects.get_or_create(name=plain)[0]
    sync.catch_up(project)
    return project
