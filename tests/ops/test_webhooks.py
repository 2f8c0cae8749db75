"""A project's webhooks, against a receiver on loopback that each test starts."""

import base64
import hmac
import json
import re
import shutil
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.utils import timezone

from ocxlib import paths, site
from ocxweb.cli import doctor_server
from ops import notification_delivery, notification_settings, webhooks
from ops.models import Notification
from tests.support import as_read
from tests.support.damage import away
from tests.support.repo import Repo

PAGE = "/projects/demo/webhooks/"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.calls.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        if self.path == "/reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.close(self.connection.detach())
            return
        if self.path == "/silent":
            self.server.is_over.wait()
            return
        self.send_response(307 if self.path == "/moved" else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as http:
        if tls:
            http.socket = tls.wrap_socket(http.socket, server_side=True)
        http.calls, http.is_over, http.url = [], threading.Event(), f"http://localhost:{http.server_port}"
        threading.Thread(target=http.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield http
        http.is_over.set()
        http.shutdown()


@pytest.fixture
def receiver():
    with serving() as http:
        yield http


@pytest.fixture
def allow(settings, monkeypatch):
    def allow(hosts):
        monkeypatch.setenv("OCX_WEBHOOK_HOSTS", hosts)
        settings.WEBHOOK_HOSTS = notification_settings.webhook_hosts()

    return allow


@pytest.fixture
def admin(repo, server, receiver, allow):
    allow(f"127.0.0.1:{receiver.server_port}")
    repo.pattern("test", command=["true"])
    yield server.browser("admin")
    shutil.rmtree(paths.inside("webhooks"))  # the tests share one data folder


def add(admin, url, *topics, page=PAGE):
    return admin.post(page, {"url": url, "topics": topics or ["failed"]})


def run(repo, server, outcome="failed"):
    repo.ask(pattern="test")
    name = server.carry_out(outcome=outcome)
    notification_delivery.deliver_due(Notification.WEBHOOK)
    return name


def test_a_webhook_gets_its_projects_chosen_events_signed_with_a_key_that_is_shown_once(
    repo, server, receiver, admin, tmp_path
):
    receipts = repo.repository.last_receipt()
    secret = re.search(r'id="made"[^>]*>(\S+)<', add(admin, f" {receiver.url}/hook?token=hush ").text)[1]
    assert repo.repository.last_receipt() == receipts
    assert secret.encode() not in repo.path.read_bytes()
    assert not re.search(f"{re.escape(secret)}|hush", admin.get(PAGE).text)
    with Repo(tmp_path / "second.fossil") as second:
        server.attach(second)
        assert add(admin, f"{receiver.url}/second", page="/projects/second/webhooks/").status_code == 200
        run(repo, server, "succeeded")
        failed = run(repo, server)
        ((path, headers, body),) = receiver.calls
        assert "delivered" in admin.get(PAGE).text
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    signature = base64.b64encode(hmac.digest(base64.b64decode(secret[6:]), signed, "sha256")).decode()
    assert headers["webhook-signature"] == f"v1,{signature}"
    assert headers["Host"] == f"localhost:{receiver.server_port}"
    assert path == "/hook?token=hush"
    assert json.loads(body)["data"]["id"] == failed
    assert json.loads(body)["data"]["branch"] == "trunk"


def test_a_broken_connection_is_named(repo, server, receiver, admin):
    add(admin, f"{receiver.url}/reset")
    run(repo, server)
    assert "did not answer: it broke the connection. Check its address" in admin.get(PAGE).text


def test_ping_and_remove_are_for_admins(repo, server, receiver, admin):
    add(admin, f"{receiver.url}/hook")
    form, dev = {"id": webhooks.of("demo")[0].id}, server.browser("dev")
    assert {dev.post(PAGE + verb, form).status_code for verb in ("", "test/", "remove/")} == {403}
    admin.post(f"{PAGE}test/", form)
    notification_delivery.deliver_due(Notification.WEBHOOK)
    admin.post(f"{PAGE}remove/", form)
    run(repo, server)
    assert [json.loads(body)["type"] for _, _, body in receiver.calls] == ["ping"]
    assert "was removed" in admin.post(f"{PAGE}test/", form, follow=True).text


@pytest.mark.parametrize("listed", ["", "*", "127.0.0.1:1"])
def test_the_servers_own_address_is_refused_however_it_is_spelled(receiver, admin, allow, listed):
    allow(listed)
    for host in ("localhost", "LOCALHOST", "127.0.0.1", "127.1", "2130706433", "[::ffff:127.0.0.1]", "a@127.0.0.1"):
        refused = add(admin, f"http://{host}:{receiver.server_port}/hook")
        assert refused.status_code == 400, host
        assert "OCX_WEBHOOK_HOSTS" in refused.text, host
    assert webhooks.of("demo") == []


def test_an_address_of_this_machine_is_refused_even_if_it_is_public(receiver, admin, allow, monkeypatch):
    allow("")
    monkeypatch.setattr(webhooks, "is_public", lambda address: True)  # as on a server with a public address
    for host in ("127.0.0.1", "[::ffff:127.0.0.1]"):
        assert add(admin, f"http://{host}:{receiver.server_port}/hook").status_code == 400
    monkeypatch.setattr(webhooks.psutil, "net_if_addrs", dict)  # and now as if the receiver were another machine
    assert add(admin, f"{receiver.url}/hook").status_code == 200


def test_the_address_is_checked_again_at_each_call_and_no_redirect_is_followed(repo, server, receiver, admin, allow):
    add(admin, f"{receiver.url}/moved")
    run(repo, server)
    assert "The receiver answered 307. It will be tried again." in as_read(admin.get(PAGE).text)
    allow("")
    Notification.objects.update(due=timezone.now())
    notification_delivery.deliver_due(Notification.WEBHOOK)
    assert [path for path, _, _ in receiver.calls] == ["/moved"]
    assert "is a private address" in admin.get(PAGE).text


def test_over_https_the_certificate_is_checked_against_the_name(repo, server, admin, allow, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with serving(context) as secure:
        allow(f"127.0.0.1:{secure.server_port}")
        add(admin, f"https://localhost:{secure.server_port}/named")
        add(admin, f"https://127.0.0.1:{secure.server_port}/unnamed")
        run(repo, server)
    assert [path for path, _, _ in secure.calls] == ["/named"]
    assert "CERTIFICATE_VERIFY_FAILED" in admin.get(PAGE).text


def test_bad_input_is_explained_and_kept(receiver, admin):
    bad = {"hook": "no web address", "file:///hook": "no web address", "http://": "lacks a host"}
    bad |= {"http://localhost:99999/": "no valid port", "http://localhost:x/": "no web address"}
    for typed, cause in bad.items():
        page = add(admin, typed, "review").text
        assert cause in page, typed
        assert f'value="{typed}"' in page
        assert re.findall(r'value="(\w+)"\s+checked', page) == ["review"]
    assert "Tick at least one" in admin.post(PAGE, {"url": receiver.url}).text
    for number in range(webhooks.MOST):
        assert add(admin, f"{receiver.url}/{number}").status_code == 200
    assert "may have 10 webhooks" in add(admin, f"{receiver.url}/more").text


def test_a_silent_receivers_queue_holds_up_no_other(repo, server, receiver, admin, monkeypatch):
    monkeypatch.setattr(notification_delivery, "_CALL_SECONDS", 0.2)
    add(admin, f"{receiver.url}/silent")
    for _ in range(3):
        admin.post(f"{PAGE}test/", {"id": webhooks.of("demo")[0].id})
    notification_delivery.deliver_due(Notification.WEBHOOK)
    assert list(Notification.objects.order_by("pk").values_list("tries", flat=True)) == [1, 0, 0]
    assert "did not answer within" in Notification.objects.order_by("pk")[0].fault


def test_receivers_take_turns(repo, server, receiver, admin):
    for path in ("busy", "other"):
        add(admin, f"{receiver.url}/{path}")
    busy, other = webhooks.of("demo")
    for each in (busy, busy, busy, other):
        admin.post(f"{PAGE}test/", {"id": each.id})
    notification_delivery.deliver_due(Notification.WEBHOOK)
    assert [path for path, *_ in receiver.calls] == ["/busy", "/other", "/busy", "/busy"]


def test_doctor_tells_of_a_webhook_that_keeps_failing(server, monkeypatch):
    def warnings():
        return [text for _, text in doctor_server.check() if "notifications" in text]

    monkeypatch.setattr(doctor_server, "set_up_django", lambda: None)
    row = Notification.objects.create(event="ping/demo/1", channel="webhook", content={}, tries=1, fault="It said 500.")
    assert warnings() == []
    Notification.objects.filter(pk=row.pk).update(tries=9, due=None)
    assert warnings() == ["1 of this week's webhook notifications have not arrived. The last: It said 500."]


def test_a_call_is_made_while_the_repository_is_away(repo, server, receiver, admin):
    add(admin, f"{receiver.url}/a")
    admin.post(f"{PAGE}test/", {"id": webhooks.of("demo")[0].id})
    with away(repo.path):
        notification_delivery.deliver_due(Notification.WEBHOOK)
    assert [path for path, *_ in receiver.calls] == ["/a"]


def test_an_earlier_repositorys_webhooks_stay_silent_while_the_present_one_is_away(repo, server, receiver, admin):
    add(admin, f"{receiver.url}/a")
    site.load().model_copy(update={"codes": {"demo": "the present one's"}}).save()
    with away(repo.path):
        assert webhooks.of("demo") == []
