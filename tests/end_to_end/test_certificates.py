"""The proxy gets certificates from Pebble, a test issuer. Both are on the loopback of a network of the test's own."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.support import services, wait_for
from tests.support.network import Network
from tests.support.repo import Repo
from tests.support.stack import Stack

NAMES = "ocx.example.test fossil.example.test site--demo.apps.test www.example.test stranger.example.test"
ENV = {"OCX_PUBLIC_URL": "https://ocx.example.test:8443", "OCX_PUBLIC_FOSSIL_URL": "https://fossil.example.test:8443"}
ENV |= {"OCX_APPS_DOMAIN": "apps.test", "OCX_ACME_EMAIL": "admin@example.test", "OCX_ACME_BIND": "127.0.0.1"}
ENV |= {"OCX_ACME_URL": "https://localhost:14000/dir", "OCX_ACME_HTTP_PORT": "5002"}


def start_pebble(folder, on_host, holds):
    services.certificate(folder, "localhost")
    settings = {"listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000"}
    settings |= {"certificate": f"{folder}/fullchain.pem", "privateKey": f"{folder}/key.pem"}
    (folder / "config.json").write_text(json.dumps({"pebble": settings | {"httpPort": 5002, "tlsPort": 8443}}))
    env = os.environ | {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0"}
    command = [*on_host, "pebble", "-config", folder / "config.json"]
    holds.enter_context(services.running(command, env=env, stdout=subprocess.DEVNULL))
    root = ["curl", "-fs", "--cacert", folder / "fullchain.pem", "-o", folder / "root.pem"]
    wait_for(lambda: services.succeeds(*on_host, *root, "https://localhost:15000/roots/0"), "Pebble")


def test_the_dashboard_fossil_apps_and_previews_get_certificates(each_caddy, tmp_path):
    with ExitStack() as holds:
        network, issuer = holds.enter_context(Network(tmp_path, "server")), tmp_path / "pebble"
        (hosts := tmp_path / "loopback").write_text(f"127.0.0.1 localhost {NAMES}\n")
        network.mount(hosts, "/etc/hosts")
        start_pebble(issuer, network.on("server"), holds)
        repo = holds.enter_context(Repo(tmp_path / "demo.fossil"))
        stack = Stack(tmp_path, repo, prefix=network.on("server"), SSL_CERT_FILE=f"{issuer}/fullchain.pem", **ENV)
        holds.enter_context(stack).start()
        holds.callback(lambda: print(stack.output))

        def curl(url):
            command = [*network.on("server"), "curl", "-si", "-m", "100", "--cacert", issuer / "root.pem", url]
            return subprocess.run(command, capture_output=True, text=True).stdout

        repo.app("site", domain="www.example.test")
        request = repo.stage("site", checkout=repo.commit({"index.html": "the site"}))
        (staged,) = wait_for(lambda: repo.answers(request), "a release")
        label = wait_for(lambda: stack.query("SELECT label FROM releases_release"))[0][0]
        with hosts.open("a") as file:
            file.write(f"127.0.0.1 {label}.apps.test\n")
        assert "https://site--demo.apps.test:8443/" in stack.ocx("accept", "site", staged.hash).stdout

        assert "Sign in" in curl("https://ocx.example.test:8443/sign-in/")
        assert "Fossil" in curl("https://fossil.example.test:8443/login")
        for host in ("site--demo.apps.test", "www.example.test"):
            assert curl(f"https://{host}:8443/").endswith("the site")
        assert "Location: https://www.example.test:8443/a?b" in curl("http://www.example.test:5002/a?b")
        # The issuer publishes the name, so the address is no longer a secret.
        shown = wait_for(lambda: curl(f"https://{label}.apps.test:8443/"), "the preview's certificate")
        assert "location: https://ocx.example.test:8443/projects/demo/apps/site/enter/" in shown
        assert curl("https://stranger.example.test:8443/") == ""
        issued = {path.stem for path in stack.data.glob("proxy/certificates/*/*/*.crt")}
        assert issued == {*NAMES.split()[:-1], f"{label}.apps.test"}


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"OCX_ACME_EMAIL": "me@example.test"}, "needs OCX_PUBLIC_URL"),
        (ENV | {"OCX_ACME_EMAIL": "yes"}, "must be a mail address"),
        (ENV | {"OCX_APPS_PORTS": "9000-9009"}, "Unset one of the two"),
    ],
)
def test_settings_that_cannot_give_certificates_are_refused(tmp_path, variables, cause):
    stack = Stack(tmp_path, **variables)
    refused = stack.ocx(*stack.up_arguments())
    assert refused.returncode == 1
    assert cause in refused.stderr
