"""Toolchains from a channel on loopback, and from conda-forge itself, in real containers."""

import io
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from ocxlib import paths
from ocxlib.errors import OcxError
from ocxlib.protocol.pages import Pattern
from ocxlib.protocol.schemas import Invalid, Limits
from ocxlib.sandbox import probe, temp_workspace, toolchains
from ocxlib.sandbox.container import Container
from tests.support import free_port, services
from tests.support.channel import SUBDIR, Channel


@pytest.fixture(autouse=True)
def _own_data(tmp_path, monkeypatch):
    monkeypatch.setenv("OCX_DATA", str(tmp_path / "data"))


@pytest.fixture
def channel(tmp_path, monkeypatch):
    with Channel(tmp_path / "channel") as channel:
        monkeypatch.setenv("OCX_CONDA_MIRROR", channel.url)
        channel.add("tool")
        yield channel


def provide(*specs, **more):
    return toolchains.installed(toolchains.solved(list(specs)), **more)


def run(toolchain, *command, image=None, env=None, files=None):
    with temp_workspace.workspace() as workspace:
        workspace.toolchain, log = toolchain, io.BytesIO()
        for name, text in (files or {}).items():
            workspace.put(workspace.src, name, text.encode(), "l" * text.startswith("/"))
        sandbox = probe.sandbox_for(image)
        Container(workspace, list(command), env or {}, Limits(), [paths.data()], sandbox).run(io.BytesIO(), log, str)
    return log.getvalue().decode()


def installed():
    return list(paths.data().glob("toolchains/installed/*"))


@pytest.mark.parametrize(
    "spec", ["python=3.13", "python >=3.11,<3.14", "nodejs=22.*", "_go_select", "a=1=b_0", "a 1|2"]
)
def test_a_page_takes_names_with_versions(spec):
    assert Pattern.read({"command": ["true"], "packages": [spec]}).packages == [spec]


@pytest.mark.parametrize(
    "spec",
    [
        *("other::python", "other/linux-64::python", "python[channel=other]", "python[url=x]", "python\nother", ""),
        *("http://127.0.0.1/a-1-0.conda", "/tmp/a", "./a", "~/a", "a-1-0.conda", "a-1-0.TAR.BZ2", "..\\a", "-a"),
        *("*", "py*", "^py.*$", "python=", "python #c", "python; if a", "pythön", "python={python}"),
    ],
)
def test_a_page_can_name_no_channel_address_or_path(spec):
    with pytest.raises(Invalid, match=r"packages\.0"):
        Pattern.read({"command": ["true"], "packages": [spec]})


@pytest.mark.parametrize("image", [None, services.BUSYBOX])
def test_it_is_first_on_the_path_and_read_only(channel, image, monkeypatch, request):
    if image:
        request.addfinalizer((store := ExitStack()).close)
        for name, value in store.enter_context(services.podman()).items():
            monkeypatch.setenv(name, value)
    channel.add("uname", depends=["tool"])
    script = "uname; tool; touch /opt/toolchain/bin/tool; grep ' /opt/toolchain ' /proc/self/mountinfo | tail -1"
    lines = run(provide("uname"), "sh", "-c", f"env {script}", image=image).splitlines()
    assert lines[1] == "tool 1.0 /opt/toolchain"
    assert lines[2].startswith("touch: ")
    assert " /opt/toolchain ro," in lines[3]
    assert run(provide("uname"), "uname", image=image, env={"PATH": "/bin"}) == "uname 1.0 /opt/toolchain\n"


def test_a_command_may_be_a_link_into_it(channel):
    links = {".venv/bin/tool": "/opt/toolchain/bin/tool", ".venv/bin/other": "/opt/toolchain/bin/other"}
    assert run(provide("tool"), ".venv/bin/tool", files=links).startswith("tool 1.0")
    with pytest.raises(OcxError, match="is not in the container"):
        run(provide("tool"), ".venv/bin/other", files=links)


def test_no_script_of_a_package_runs_on_the_host_and_yet_it_is_activated(channel, tmp_path):
    touch = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    files = {f"bin/.scripted-{when}.sh": touch for when in ("pre-link", "post-link")}
    files["etc/conda/activate.d/a.sh"] = (
        touch + 'echo noise; export A="$CONDA_PREFIX/a b" PATH=$CONDA_PREFIX/more:$PATH'
    )
    files["etc/conda/env_vars.d/b.json"] = '{"B": "listed", "C": "listed"}'
    channel.add("scripted", files=files)
    said = run(provide("scripted"), "sh", "-c", 'echo "$A,$B,$C,$PATH"', env={"C": "mine"})
    assert said.startswith("/opt/toolchain/a b,listed,mine,/opt/toolchain/more:/opt/toolchain/bin:")
    assert not (tmp_path / "ran").exists()


def test_many_at_once_share_one_install_and_a_warm_start_needs_nothing(channel, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = {each.folder for each in pool.map(provide, ["tool"] * 4)}
    assert len(channel.downloads("tool")) == 1
    channel.add("tool", "2.0")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert provide("tool").folder == folder
    assert "rattler" not in sys.modules


def test_a_solution_is_installed_as_it_is_whatever_the_channel_has_since(channel):
    solution = toolchains.solved(["tool"])
    channel.add("tool", "2.0")
    (channel.folder / SUBDIR / "repodata.json").unlink()
    assert run(toolchains.installed(solution), "tool").startswith("tool 1.0")


def test_an_install_that_is_stopped_or_tampered_with_leaves_nothing(channel):
    channel.flows.clear()
    with pytest.raises(toolchains.Stopped, match="Enough"):
        provide("tool", stop_note=lambda: "Enough" * bool(channel.downloads("tool")))
    channel.flows.set()
    channel.add("tool", files={"bin/other": "changed"})
    with pytest.raises(OcxError, match="cannot be fetched"):
        provide("tool")
    assert installed() == []
    assert not list(paths.data().glob("toolchains/.*"))


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ("tol", 'There is no package "tol"'),
        ("tool=7", "No versions .* satisfy tool=7"),
        ("needy", "No versions .* satisfy needy.*absent"),
        ("tool=>=,1", "cannot be read"),
    ],
)
def test_what_cannot_be_solved_is_explained(channel, spec, error):
    channel.add("needy", depends=["absent"])
    with pytest.raises(OcxError, match=error):
        provide(spec)


def test_a_mirror_that_is_out_of_reach_is_named_but_not_its_password(monkeypatch):
    monkeypatch.setenv("OCX_CONDA_MIRROR", f"http://me:hunter2@127.0.0.1:{free_port()}/t/token/channel")
    with pytest.raises(OcxError, match="cannot be fetched from the mirror in OCX_CONDA_MIRROR") as raised:
        provide("tool")
    assert "hunter2" not in str(raised.value)
    assert "token" not in str(raised.value)


def test_the_operators_authorities_are_trusted(tmp_path, monkeypatch):
    authority = services.certificate(tmp_path / "keys", "localhost", is_authority=False)
    with Channel(tmp_path / "channel", tmp_path / "keys") as channel:
        channel.add("tool")
        monkeypatch.setenv("OCX_CONDA_MIRROR", channel.url)
        with pytest.raises(OcxError, match="cannot be fetched"):
            provide("tool")
        monkeypatch.setenv("SSL_CERT_FILE", authority)
        assert run(provide("tool"), "tool").startswith("tool 1.0")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"subdir": "linux-s390x"}, "are for linux-s390x"),
        ({"file": "../../other/a-1-0.conda"}, "cannot be read"),
        ({"size": 11 << 20}, r"larger than disk_mb \(10\)"),
    ],
)
def test_a_solution_that_does_not_fit_is_refused(channel, change, error):
    (package,) = json.loads(toolchains.solved(["tool"]))["packages"]
    with pytest.raises(OcxError, match=error):
        toolchains.installed(json.dumps({"packages": [package | change]}).encode(), most_mb=10)


def test_those_unused_for_a_month_are_removed_unless_a_service_runs_on_them(channel):
    channel.add("old")
    channel.add("recent")
    held, old, recent = provide("tool"), provide("old").folder, provide("recent").folder
    for path in (held.folder.parent, old.parent, paths.data() / "toolchains/downloads"):
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    toolchains.remove_unused()
    assert set(installed()) == {held.folder.parent, recent.parent}
    assert not (paths.data() / "toolchains/downloads").exists()
    assert run(held, "tool").startswith("tool 1.0")
    assert run(provide("old"), "old").startswith("old 1.0")


@pytest.mark.slow
def test_real_python_comes_with_pip_and_real_node_with_npm():
    script = """python -c 'import ssl, sqlite3, sys; print(sys.version_info[:2], sys.prefix)'; pip --version
    python -m venv .venv && .venv/bin/pip --version; node -p 'process.version.split(".")[0]'; npm prefix -g
    python -v -c 'import pip._internal.cli.main' 2>&1 | grep -c 'could not create'"""
    lines = run(provide("python=3.13", "nodejs=22"), "sh", "-c", script).splitlines()
    assert lines[0] == "(3, 13) /opt/toolchain"
    assert " from /opt/toolchain/" in lines[1]
    assert " from /src/.venv/" in lines[2]
    assert lines[3:] == ["v22", "/home/ocx/.local", "0"]
