"""Caches, filled and read by programs in real containers."""

import io
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import pytest

from nodes.run_tools.file_tree import Tree
from nodes.worker import cache_store
from nodes.worker.run_cache import RunCache
from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol.caches import BRANCH, MAIN
from ocxlib.protocol.pages import Pattern
from ocxlib.protocol.planner import Plan
from ocxlib.protocol.schemas import Invalid
from ocxlib.sandbox import temp_workspace
from ocxlib.sandbox.container import Container
from ocxlib.sandbox.workspace import Toolchain

TRUNK = {"scopes": [f"{MAIN}trunk"], "writes": True}
READER = {"scopes": [f"{MAIN}trunk"]}
SHOW = "cat deps/a 2>/dev/null || echo nothing"


@pytest.fixture(autouse=True)
def _own_data(tmp_path, monkeypatch):
    monkeypatch.setenv("OCX_DATA", str(tmp_path / "data"))


def on(branch):
    return {"scopes": [BRANCH + branch, f"{MAIN}trunk"], "writes": True}


def run(script, access=TRUNK, *, tree=None, secrets=None, project="demo", solution=None, look=None, **fields):
    """All that it printed and was told. It returns once the background work is done."""
    fields = {"pattern": "test", "cache": {"paths": ["deps"]}, "cache_access": access} | fields
    plan, others = Plan.read({"command": ["sh", "-c", script]} | fields), set(threading.enumerate())
    with temp_workspace.workspace() as workspace:
        for name, text in (tree or {}).items():
            workspace.put(workspace.src, name, text.removeprefix("->").encode(), "l" * text.startswith("->"))
        workspace.toolchain = solution and Toolchain(Path("/usr"), {"PATH": "/bin"}, solution)
        cache, log = RunCache(workspace, plan, project), io.BytesIO()
        said = cache.restore(secrets or {})
        exit = Container(workspace, plan.command, {}, plan.limits).run(io.BytesIO(), log, str)
        if look:
            look(workspace, cache)
        note = cache.finish(succeeded=exit.code == 0)
    for thread in set(threading.enumerate()) - others:
        thread.join()
    return said + log.getvalue().decode() + note


def fill(text, access=TRUNK, **more):
    return run(f"mkdir -p deps; echo {text} >deps/a", access, **more)


def seen(access=READER, **more):
    return run(SHOW, access, **more).splitlines()[-1]


def archives():
    return list(paths.data().glob("caches/*.tar"))


def spares():
    return list(paths.scratch().glob("caches/*"))


@pytest.mark.parametrize("path", ["", ".", "..", "a/../..", "/etc", "~", "~root/a", "$HOME/a", "~/../a", "a/*", "a\nb"])
def test_a_path_stays_inside(path):
    with pytest.raises(Invalid, match=r"cache\.paths"):
        Pattern.read({"command": ["true"], "cache": {"paths": [path]}})


@pytest.mark.parametrize("has_spare", [True, False])
def test_files_come_back_as_they_were_left(has_spare):
    cache = {"paths": ["a b/déps", "~/.cache/tool", "-one-file", "never-made"]}
    show = "find 'a b' ~/.cache/tool ./-one-file ! -type d -printf '%p %y %m %T@ %l %u\\n' | sort"
    make = """mkdir -p 'a b/déps/locked' ~/.cache/tool; echo 1 >./-one-file; echo 2 >~/.cache/tool/x; cd 'a b/déps'
    echo 3 >run; chmod 755 run; ln -s /etc/passwd link; ln run hard; touch locked/x; chmod 555 locked; cd /src"""
    first = run(f"{make}; {show}", cache=cache).splitlines()
    assert first[0] == "[ocx] The cache is empty."
    if not has_spare:
        shutil.rmtree(paths.scratch() / "caches")
    second = run(f"{show}; touch 'a b/new' 'a b/déps/new' ~/.cache/new", cache=cache).splitlines()
    assert second == ["[ocx] The cache of the main branch trunk was restored.", *first[1:]]
    assert len(first) == 7


def test_a_warm_run_copies_nothing(monkeypatch):
    fill("main")
    monkeypatch.setattr(cache_store, "_tar", None)
    assert [seen(TRUNK), seen(TRUNK)] == ["main", "main"]


def test_a_branch_reads_the_main_branchs_and_writes_only_its_own():
    fill("main")
    assert seen(on("a")) == "main"
    assert len(archives()) == 1
    fill("mine", on("a"))
    fill("fake", on("trunk"))
    fill("read", READER)
    assert [seen(on("a")), seen(on("b")), seen()] == ["mine", "main", "main"]


@pytest.mark.parametrize("access", [READER, on("a")])
def test_a_change_that_keeps_size_and_time_does_not_reach_the_main_branch(access):
    fill("main")
    assert "evil" in run("touch -r deps/a t; echo evil >deps/a; touch -r t deps/a; cat deps/a", access)
    assert len(spares()) == 1
    assert seen() == "main"


def test_each_success_is_saved_and_a_failure_is_not():
    fill("one")
    fill("two")
    run("echo bad >deps/a; false")
    assert seen() == "two"
    assert len(archives()) == len(spares()) == 1


def test_the_key_is_the_contents_of_its_files():
    cache, tree = {"paths": ["deps"], "key": ["**/lock", "link"]}, {"lock": "1", "a/lock": "2", "link": "->b", "b": "3"}
    fill("main", cache=cache, tree=tree)
    assert seen(cache=cache, tree=tree | {"other": "changed"}) == "main"
    for change in ({"lock": "9"}, {"a/lock": "9"}, {"c/lock": "2"}, {"b": "9"}, {"link": "->/dev/zero"}):
        assert seen(cache=cache, tree=tree | change) == "nothing"
    assert 'No file matches "link" in "key".' in run("true", cache=cache, tree={"lock": "1"})


def test_a_link_to_a_folder_counts_as_its_files():
    cache = {"paths": ["deps"], "key": ["link"]}
    tree = {"link": "->[a]", "[a]/lock": "1", "[a]/more": "->../b", "b/lock": "2", "b/loop": "->../link", "b/up": "->/"}
    fill("main", cache=cache, tree=tree)
    assert seen(cache=cache, tree=tree | {"other": "changed"}) == "main"
    for change in ({"[a]/lock": "9"}, {"[a]/new": ""}, {"b/lock": "9"}):
        assert seen(cache=cache, tree=tree | change) == "nothing"


@pytest.mark.parametrize(
    "other",
    [
        {"pattern": "publish"},
        {"project": "other"},
        {"job": {"name": "test (3.13)", "group": "test", "steps": []}},
        {"solution": b"newer"},
        {"secrets": {}},
        {"secrets": {"TOKEN": "rotated"}},
        {"homes": ["login"]},
    ],
)
def test_nothing_crosses_to_another_pattern_job_toolchain_or_set_of_secrets(other):
    own = {"secrets": {"TOKEN": "value"}, "job": {"name": "test (3.11)", "group": "test", "steps": []}}
    fill("main", **own)
    assert seen(**own | other) == "nothing"
    assert seen(**own) == "main"


def test_no_link_leads_a_cache_to_the_hosts_files(tmp_path):
    (tmp_path / "host/deps").mkdir(parents=True)
    cache = {"paths": ["top/deps"]}
    assert "Nothing was cached" in run(f"ln -s {tmp_path}/host top", cache=cache)
    run("mkdir -p top/deps; touch top/deps/a", cache=cache)
    said = run("true", cache=cache, tree={"top": f"->{tmp_path}/host"})
    assert said == '[ocx] "top/deps" is not cached, because the checkout has a file there.\n'
    assert list(tmp_path.glob("host/**/*")) == [tmp_path / "host/deps"]


def test_it_never_replaces_the_checkouts_or_the_patterns_files():
    fill("main")
    assert seen(tree={"deps/a": "checked in\n"}) == "checked in"
    assert '"files" has a file there' in run("true", cache={"paths": ["~/.config"]}, files={".config/a": ""})


def test_what_is_cached_is_not_listed_for_a_check_in_whatever_the_rules_say():
    listed = []
    fill("main")
    run(
        "printf '!deps\\n!deps/*\\n' >.gitignore; touch deps/b deps-too",
        READER,
        look=lambda workspace, cache: listed.extend(Tree(workspace.src, cached=cache.paths).files()),
    )
    assert listed == [".gitignore", "deps-too"]


def test_a_damaged_spare_or_archive_is_not_used():
    fill("main")
    next(spares()[0].glob("*/a")).unlink()
    assert seen() == "main"
    shutil.rmtree(spares()[0])
    archives()[0].write_bytes(archives()[0].read_bytes()[:2000])
    assert seen() == "nothing"
    assert archives() == []


def test_the_data_folder_may_be_on_another_disk(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as data:
        monkeypatch.setenv("OCX_DATA", data)
        fill("main")
        assert [seen(), seen()] == ["main", "main"]


def test_one_that_is_too_large_is_dropped_with_a_note(monkeypatch):
    fill("main")
    said = run("truncate -s 3M deps/sparse", limits={"disk_mb": 4})
    assert 'not saved, because its 3 MiB are over half of "limits.disk_mb"' in said
    assert seen() == "nothing"
    monkeypatch.setenv("OCX_CACHE_MB", "4")
    assert "OCX_CACHE_MB" in run("mkdir deps; truncate -s 3M deps/sparse")
    monkeypatch.setenv("OCX_CACHE_MB", "4G")
    with pytest.raises(OcxError, match="OCX_CACHE_MB must be a whole number"):
        seen()


def test_branches_make_room_before_the_main_branch_and_unused_ones_go(monkeypatch):
    monkeypatch.setenv("OCX_CACHE_MB", "5")
    for name, access in (("main", TRUNK), ("a", on("a")), ("b", on("b"))):
        run(f"mkdir -p deps; echo {name} >deps/a; head -c 1M /dev/zero >deps/big", access)
    assert [seen(on("a")), seen(on("b"))] == ["main", "b"]
    assert len(archives()) == len(spares()) == 2
    for archive in archives():
        os.utime(archive, (time.time() - 15 * 86400,) * 2)
    cache_store.remove_unused()
    assert archives() == spares() == []
