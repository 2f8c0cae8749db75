"""The rules about OCX's own releases. tests/end_to_end/test_self_upgrade.py takes the whole road."""

import io
import os
import shutil
import signal
import zipfile
from datetime import timedelta

import pytest
from django.utils import timezone

from core.mirror import pages
from nodes import placement, registry, wire
from nodes.models import NodeStatus
from nodes.worker import self_update
from nodes.worker.context import NodeContext
from ocxlib import archives, paths, versions
from ocxlib.errors import OcxError
from ocxlib.protocol.constants import INSTALLED
from ocxlib.versions import Order, State, Version
from ocxweb.cli import doctor_server
from releases.models import App
from tests.support import block, wait_for
from tests.support.repo import Repo
from tests.support.server import as_shown

WHEEL = "ocx-9-py3-none-any.whl"


@pytest.fixture(autouse=True)
def _no_versions():
    yield
    wait_for(lambda: not list(paths.inside("versions").glob(".*")), "a preview to finish installing")
    for name in ("releases", "versions"):
        shutil.rmtree(paths.inside(name), ignore_errors=True)


def stored(name=WHEEL, files=("ocxweb/versions.py",), content=None):
    with io.BytesIO() as wheel:
        with zipfile.ZipFile(wheel, "w") as zipped:
            for file in files:
                zipped.writestr(file, "pass")
        content = content or wheel.getvalue()
    entry = archives.Entry(name, "", len(content), lambda: io.BytesIO(content))
    return Version(release="a" * 64, archive=archives.store("demo", lambda file: archives.pack([entry], ".", file)))


def run(version, request="1" * 64):
    order = Order(request=request, project="demo", app="self", source=Version(), target=version, back=False)
    State(in_use=version, order=order.model_copy(update={"step": "answered"})).save()


def test_only_the_home_projects_admins_define_change_or_remove_it(server, tmp_path):
    with Repo(tmp_path / "source.fossil") as source:
        source.grant("dev", "a")
        project = server.attach(source)
        theirs = source.app("self", "dev", serve=" OCX")
        assert server.findings(theirs) == ["not_in_force"]
        assert App.named("source", "self") is None
        dev = server.browser("dev")
        assert "home project" in dev.post("/projects/source/new-app/", {"name": "self", "serve": "ocx"}).text

        ours = source.app("self", serve="ocx")
        for text in (block("app", serve="static"), ""):
            source.wiki("app/self", text, "dev")
        server.sync()
        form = "/projects/source/apps/self/settings/"
        assert "home project" in dev.post(form, as_shown(dev, form) | {"accept": "developers"}).text
        assert pages.active(project, "app/self").artifact.hash == ours


def test_a_field_that_it_cannot_use_breaks_its_page(repo, server):
    repo.app("self", serve="ocx", command=["true"])
    server.sync()
    assert 'has "command"' in App.named("demo", "self").fault


def test_its_build_reaches_the_hosts_that_an_admin_chose_and_no_other(repo, server):
    repo.app("self", serve="ocx", limits={"network": ["mirror.example.org"]})
    repo.stage("self", checkout=repo.commit({"uv.lock": "https://elsewhere.example.org"}))
    server.keep()
    plan = server.node.claim().plan
    assert plan.command[-1] == "scripts/wheels"
    assert plan.limits.network == ["mirror.example.org"]


def test_without_the_supervisor_the_page_speaks_of_a_new_image_and_nothing_is_switched(repo, server):
    version = repo.app("self", serve="ocx")
    fields = {"request": "0" * 64, "app": "self", "checkin": repo.commit({"a": "b"}), "app_version": version}
    release = repo.post(block("staged", archive=stored().archive, **fields), "ocx")
    server.sync()
    admin, address = server.browser("admin"), "/projects/demo/apps/self/"
    page = admin.get(address).text
    assert "upgrading means a new image" in page
    assert 'id="accept"' not in page
    request = admin.post(address + "accept/", {"release": release}).url.split("/")[-2]
    assert "new image" in server.answer(request).fields["note"]
    assert versions.load() == State()
    assert "home project" in server.browser("dev").get(f"{address}releases/{release}/log/").text


def test_the_page_offers_the_installed_version_once_a_release_runs(repo, server):
    version, named = repo.app("self", serve="ocx"), {"request": "0" * 64, "app": "self"}
    archive, checkin = stored().archive, repo.commit({"a": "b"})
    release = repo.post(block("staged", archive=archive, checkin=checkin, app_version=version, **named), "ocx")
    repo.post(block("served", release=release, **named), "ocx")
    run(Version(release=release, archive=archive))
    server.sync()
    admin, address = server.browser("admin"), "/projects/demo/apps/self/"
    assert [entry.status for entry in admin.get(address).context["history"]] == ["served", "replaced"]
    assert "The installed version" in admin.get(f"{address}rollback/?release={'0' * 64}").text
    repo.post(block("served", release="0" * 64, **named), "ocx")
    State().save()
    server.sync()
    assert [entry.status for entry in admin.get(address).context["history"]] == ["served", "replaced"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"name": "ocx-9-cp27-cp27mu-linux_sparc.whl"}, "is not for python3"),
        ({"content": b"text"}, "is no wheel"),
        ({"files": ["other.py"]}, "no wheel of an OCX"),
    ],
)
def test_an_archive_that_cannot_be_installed_leaves_nothing(given, cause):
    with pytest.raises(OcxError, match=cause):
        versions.install("demo", stored(**given))
    assert list(paths.inside("versions").iterdir()) == []


def test_a_wheel_stays_in_its_folder():
    version = stored(files=["ocxweb/versions.py", "../../../../../out.py"])
    versions.install("demo", version)
    assert [path.parent.name for path in paths.data().rglob("out.py")] == ["site-packages"]


def test_nodes_follow_one_at_a_time_and_only_once_they_are_idle(repo, server):
    first, second, fixed = server.node, server.add_node("second"), server.add_node("fixed")
    repo.shell("true")
    lease_id = server.begin()
    repo.shell("true")
    server.sync()
    version = stored()
    run(version)
    assert first.beat(lease_id, follows=True)["follow"] is None
    assert second.beat(follows=True)["follow"] is None
    assert first.claim() is None
    assert fixed.beat()["follow"] is None
    first.finish(lease_id)
    assert first.beat(follows=True)["follow"]["version"] == version.model_dump()
    assert second.beat(follows=True)["follow"] is None

    first.beat(follows=True, **version.model_dump())
    assert first.claim()
    assert second.beat(follows=True)["follow"]
    assert second.beat(follows=True, gave_up="1" * 64, why="It stays behind.")["follow"] is None
    assert [node.status for node in registry.known()] == ["ready"] * 3
    run(version, request="2" * 64)
    assert second.beat(follows=True, gave_up="1" * 64)["follow"]


def test_a_node_that_was_silent_for_too_long_has_lost_its_turn(server):
    first, second = server.node, server.add_node("second")
    run(stored())
    assert first.beat(follows=True)["follow"]
    NodeStatus.objects.filter(following=True).update(seen=timezone.now() - timedelta(hours=1))
    assert second.beat(follows=True)["follow"]
    assert first.beat(follows=True)["follow"] is None


@pytest.mark.parametrize("operators", [None, signal.SIGTERM, signal.SIGINT])
def test_a_node_that_is_stopped_while_it_shuts_down_to_follow_stays_stopped(operators, monkeypatch):
    monkeypatch.setenv(wire.FOLLOWS, "1")
    monkeypatch.setenv("OCX_NODE_STANDING", "{}")  # as under the launcher, which reads the order
    context, heard = NodeContext("leaving", "", ""), []
    before = {each: signal.signal(each, lambda *_: heard.append(1)) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        follower = self_update.SelfUpdater(context)
        follower.count_stops()
        follower.on_beat(wire.Follow(version=Version(), request="1"))
        wait_for(lambda: heard)
        if operators:
            signal.raise_signal(operators)
        follower.apply_order()
        assert (context.folder / "follow.json").exists() == (not operators)
    finally:
        shutil.rmtree(context.folder)
        for each, handler in before.items():
            signal.signal(each, handler)


def test_pruning_removes_old_releases_that_are_unused_or_half_made():
    folder = paths.inside("versions")
    old = [folder / name for name in ("1" * 64, "2" * 64, ".0123456789abcdef", ".ocx-draft-01", "notes")]
    fresh = folder / ("3" * 64)
    for each in (*old, fresh):
        each.mkdir()
    for each in old:
        os.utime(each, (0, 0))
    versions.prune({"1" * 64})
    assert [each.exists() for each in (*old, fresh)] == [True, False, False, False, True, True]
    shutil.rmtree(folder)


def test_a_node_fetches_only_the_release_in_use_and_checks_its_hash(server):
    version, other = stored(), stored(files=["more"])
    run(version)

    def get(client, each):
        return client.get(f"/node/v1/release/{each.archive}")

    assert get(server.api("admin"), version).status_code == 401
    assert get(server.node.client, other).status_code == 403
    served = b"".join(get(server.node.client, version).streaming_content)
    with pytest.raises(OcxError, match="does not match"):
        self_update.fetch(version, lambda file: file.write(served[:-1] + b"!"))
    assert not version.folder.exists()
    self_update.fetch(version, lambda file: file.write(served))
    assert version.folder.exists()


def test_a_node_that_is_too_old_is_told_so_ends_its_runs_and_may_follow(repo, server, monkeypatch):
    repo.shell("true")
    lease_id = server.begin()
    old = server.node.client
    old.defaults["HTTP_OCX_NODE"] = "1"
    assert "too old" in server.node.beat(lease_id)["warning"]
    assert server.node.finish(lease_id).status_code == 200
    assert server.node.call("hello").status_code == 409
    assert server.node.call("claim").status_code == 409
    assert "too old" in server.browser("admin").get("/projects/demo/nodes/").text
    assert "local is outdated" in placement.problems()["node"]
    monkeypatch.setattr(doctor_server, "set_up_django", lambda: None)
    assert any(text.startswith("Node local: This node's version") for _, text in doctor_server.check())

    run(stored())
    old.defaults["HTTP_OCX_FOLLOWS"] = "1"
    assert server.node.call("hello").status_code == 200
    assert server.node.call("claim").status_code == 409
    assert server.node.beat(follows=True)["follow"]
    run(Version())
    assert server.node.beat(follows=True, archive="b" * 64)["follow"]["version"]["release"] == INSTALLED
