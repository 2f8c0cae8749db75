import shutil

import pytest

from core.accounts import tokens
from gitbridge import jobs, sources
from gitbridge.importer import Order
from ocxlib import paths, site
from tests.gitbridge.support import USER, Git, against_ocx, forge
from tests.support.repo import Repo, password


@pytest.fixture(autouse=True)
def _no_imports_yet():
    yield
    for name in ("git", "projects", "remotes"):
        shutil.rmtree(paths.inside(name))


@pytest.fixture
def source(tmp_path):
    git = Git.new(tmp_path / "forge/shop")
    git.commit({"a": "1"})
    return git


@pytest.fixture
def bring(server):
    """Imports or updates the project shop, and returns what it says."""

    def bring(source, name="shop", login="admin", progress=lambda *_: None, **options):
        found = sources.url_or_folder(str(getattr(source, "path", source)))
        return jobs.run(Order(found, name, login, password(login), **options), progress)

    return bring


@pytest.fixture
def shop(bring, source):
    bring(source)
    with Repo(site.load().project("shop").path, create=False) as repo:
        yield repo


@pytest.fixture
def private(source, bring):
    """The forge of a project that was imported from it with a token."""
    with forge(source.path.parent) as served:
        served.private = True
        bring(f"{served.url}/shop".replace("//", f"//{USER}:s3cret%2Ft%40ken@"))
        with Repo(site.load().project("shop").path, create=False) as served.shop:
            yield served


@pytest.fixture
def back(server, tmp_path):
    """Clones a project, and at later calls fetches."""
    token = tokens.issue("admin")

    def back(name="shop"):
        folder = tmp_path / f"{name}-back"
        fetch = ["-C", folder, "fetch", "--prune", f"OCX/git/{name}.git", "+refs/*:refs/*"]
        command = fetch if folder.exists() else ["clone", "--bare", "--template=", f"OCX/git/{name}.git", folder]
        status, said = against_ocx(tmp_path, *command, token=token)
        assert status == 0, said
        return Git(folder)

    return back
