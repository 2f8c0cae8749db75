"""The three kinds of app and their addresses, on a real `ocx up`."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus, InvalidURI

from tests.support import wait_for
from tests.support.dashboard import Dashboard, fetch, visitor, websocket
from tests.support.programs import CGI, WEBSOCKET, service, variables
from tests.support.repo import Repo, password
from tests.support.stack import Stack

ENV = {"OCX_PREVIEW_IDLE_SECONDS": "2"}
SERVICE = {"serve": "service", "command": ["python3", "server.py"]}


def ship_cgi(admin, name, **settings):
    admin.repo.app(name, serve="cgi", command=["./app.cgi"], **settings)
    return admin.ship(name, {"app.cgi": CGI}, modes={"app.cgi": "x"})


def test_a_static_app_serves_its_files(stack, admin):
    stack.repo.app("site", folder="./public/")
    assert admin.answer(stack.repo.stage("nothing")).fields["kind"] == "declined"
    url = admin.url("site")
    assert "No release is accepted" in fetch(url).text
    files = {
        "index.html": "home",
        "a b/index.html": "inner",
        "é.css": "0123456789",
        ".env": "x",
        "é.css.gz": "packed",
        "same": "index.html",
    }
    files = {f"public/{name}": text for name, text in files.items()}
    admin.ship("site", files | {"outside": "x"}, modes={"public/same": "l"})
    home, style = fetch(url), fetch(f"{url}/é.css")
    assert home.text == "home"
    assert fetch(f"{url}/same").text == "home"
    assert fetch(url.upper()).text == "home"
    assert home.headers["Content-Type"].split(";")[0] == "text/html"
    assert style.headers["Content-Type"].split(";")[0] == "text/css"
    assert fetch(f"{url}/a b?x=1").headers["Location"] == "/a%20b/?x=1"
    assert fetch(f"{url}/a b/").text == "inner"
    assert "X-Robots-Tag" not in home.headers
    assert style.text == "0123456789"
    assert fetch(f"{style.url}.gz").text == "packed"
    etag = style.headers["ETag"]
    assert fetch(style.url, headers={"If-None-Match": f'"other", W/{etag}'}).status_code == 304
    part = fetch(style.url, headers={"Range": "bytes=2-4", "If-Range": etag})
    assert part.status_code == 206
    assert part.text == "234"
    assert part.headers["Content-Range"] == "bytes 2-4/10"
    assert fetch(style.url, headers={"Range": "bytes=50-"}).status_code == 416
    assert fetch(url, "HEAD").headers["Content-Length"] == "4"
    assert fetch(url, "POST").status_code == 405
    for path in ("/.env", "/outside", "/%2e%2e/outside", "/%00", "/" + "x" * 1000, "/index.html/x", "/%ff"):
        assert fetch(url + path).status_code == 404, path

    admin.ship("site", files | {"public/é.css": "9876543210", "public/404.html": "lost"}, modes={"public/same": "l"})
    assert fetch(style.url, headers={"If-None-Match": etag}).text == "9876543210"
    assert fetch(style.url, headers={"Range": "bytes=2-4", "If-Range": etag}).text == "9876543210"
    assert (lost := fetch(f"{url}/absent")).status_code == 404
    assert lost.text == "lost"


def test_a_cgi_app_runs_its_program_for_each_request(stack, admin):
    release = ship_cgi(admin, "script", env={"MODE": "live"}, limits={"seconds": 2})
    url = admin.url("script")
    headers = {"Content-Type": "text/x-own", "X-Own": "a", "Proxy": "x", "Cookie": "ocx_session=1; b=2; fossil-3=4"}
    seen = variables(fetch(f"{url}/caf%C3%A9/x?a=%20&b", "PUT", content=iter([b"in ", b"chunks"]), headers=headers))
    expected = {"GATEWAY_INTERFACE": "CGI/1.1", "REQUEST_METHOD": "PUT", "PATH_INFO": "/café/x", "SCRIPT_NAME": ""}
    expected |= {"QUERY_STRING": "a=%20&b", "CONTENT_LENGTH": "9", "CONTENT_TYPE": "text/x-own", "BODY": "in chunks"}
    expected |= {"SERVER_NAME": "script--demo.localhost", "SERVER_PORT": str(stack.port), "REMOTE_ADDR": "127.0.0.1"}
    expected |= {"HTTP_X_OWN": "a", "HTTP_COOKIE": "b=2", "MODE": "live", "OCX_RELEASE": release, "HTTP_PROXY": None}
    assert {name: seen.get(name) for name in expected} == expected
    assert len(variables(fetch(url, "POST", content=b"x" * 3_000_000))["BODY"]) == 3_000_000
    for path in ("/teapot", "/inner"):
        tea = fetch(url + path)
        assert tea.status_code == 418
        assert tea.headers["X-Own"] == "yes"
        assert tea.text == "short and stout"
    assert (away := fetch(f"{url}/away")).status_code == 302
    assert away.headers["Location"] == "https://example.org/"
    assert fetch(url + "/headless").status_code == 502
    assert fetch(url + "/loop").status_code == 502
    assert fetch(url + "/hang").status_code == 504
    assert fetch(url + "/%00").status_code == 400
    assert "it went wrong" in admin.page("script", f"releases/{release}/log/")
    assert variables(fetch(url, headers={"Host": "script--demo.localhost:99999"}))["SERVER_PORT"] == "99999"
    assert "Read-only" in fetch(f"{url}/touch").text
    with ThreadPoolExecutor(12) as threads:
        assert max(threads.map(lambda _: int(fetch(f"{url}/count").text), range(12))) == 12


def test_a_service_is_proxied_restarted_and_its_log_shown(stack, admin):
    stack.repo.app("server", **SERVICE)
    release, url = admin.ship("server", service("one")), admin.url("server")
    answer = fetch(f"{url}/a%2Fb?c", "POST", content=iter([b"a", b"b"]), headers={"Cookie": "ocx_csrf=1; mine=2"})
    seen = answer.json()
    assert seen["method"] == "POST"
    assert seen["path"] == "/a%2Fb?c"
    assert seen["body"] == "ab"
    assert seen["headers"]["Cookie"] == "mine=2"
    assert seen["headers"]["Host"] == urlsplit(url).netloc
    assert list(filter(None, answer.headers.get_list("Set-Cookie"))) == ["theirs=1; Path=/"]
    assert answer.headers["Content-Security-Policy"].startswith(f"frame-ancestors {stack.url}")
    fetch(f"{url}/write", "POST", content="lasting")
    assert fetch(f"{url}/crash").status_code == 502
    wait_for(lambda: admin.page("server", f"releases/{release}/log/").count("started one") >= 3, "a restart unasked")
    assert "exited with 3" in admin.page("server", f"releases/{release}/log/")
    assert "was restarted. The program exited with 3" in admin.page("server")
    assert fetch(f"{url}/hints").json()["path"] == "/hints"
    assert fetch(f"{url}/sicken").status_code == 500
    wait_for(lambda: fetch(url).status_code == 200, "a restart after failed health checks")
    assert fetch(url).json()["note"] == "lasting"


def test_a_request_under_way_is_finished_by_the_old_release(stack, admin):
    stack.repo.app("drained", **SERVICE)
    old, url = admin.ship("drained", service("old")), admin.url("drained")
    with visitor() as client, client.stream("GET", f"{url}/slow") as slow:
        admin.ship("drained", service("new"))
        assert fetch(url).json()["version"] == "new"
        stack.settle()
        (stack.data / "apps/demo/drained/data/go").touch()
        assert b'"version": "old"' in slow.read()
    wait_for(lambda: "It was stopped" in admin.page("drained", f"releases/{old}/log/").split(">Preview<")[0])


def test_a_preview_has_its_own_data_and_secrets(stack, admin):
    stack.repo.app("apart", secrets=["TOKEN", "LIVE"], preview_secrets=["TOKEN"], **SERVICE)
    first = admin.stage("apart", service("one"))
    assert "preview secret TOKEN is not set" in admin.switch("accept", "apart", first)["note"]
    admin.post(admin.path("apart", "secret/"), name="TOKEN", preview="1", value=" for previews\r\n")
    assert "The secret LIVE, TOKEN is not set" in admin.switch("accept", "apart", first)["note"]
    for name in ("TOKEN", "LIVE"):
        admin.post(admin.path("apart", "secret/"), name=name, value="the real one")
    assert admin.switch("accept", "apart", first)["kind"] == "served"
    url, second = admin.url("apart"), admin.stage("apart", service("two"))
    preview = admin.preview_url("apart", second)
    fetch(f"{url}/write", "POST", content="served")
    assert fetch(preview).json()["note"] is None
    fetch(f"{preview}/write", "POST", content="preview")
    seen = [fetch(each).json() for each in (url, preview)]
    assert [(each["note"], each["env"]["TOKEN"], "LIVE" in each["env"]) for each in seen] == [
        ("served", "the real one", True),
        ("preview", "for previews", False),
    ]
    assert fetch(preview).headers["X-Robots-Tag"].startswith("noindex")
    assert fetch(preview.replace("preview-", "preview-0")).status_code == 404
    log = admin.page("apart", f"releases/{first}/log/")
    assert "started one [secret]" in log
    assert "the real one" not in log + admin.page("apart", "settings/")
    assert not any("the real one" in each.text for each in stack.repo.said())

    wait_for(lambda: "It was stopped" in admin.page("apart", f"releases/{second}/log/"), "the idle preview to stop")
    assert fetch(preview).json()["note"] == "preview"
    admin.post(admin.path("apart", "secret/"), name="TOKEN", value="rotated")
    assert fetch(url).json()["env"]["TOKEN"] == "rotated"


def test_an_app_is_served_at_its_own_domain(stack, admin):
    stack.repo.app("named", domain="https://WWW.Example.test/")
    admin.ship("named", {"index.html": "mine"})
    assert fetch(f"http://www.example.test:{stack.port}").text == "mine"
    stack.repo.app("squatter", domain="named--demo.localhost")
    admin.ship("squatter", {"index.html": "theirs"})
    assert fetch(admin.url("named")).text == "mine"
    assert fetch(f"http://other.example.test:{stack.port}/sign-in/").status_code == 404


def test_a_private_app_and_its_previews_need_a_sign_in(stack, admin):
    ship_cgi(admin, "closed", private=True)
    url, preview = admin.url("closed"), admin.preview_url("closed", admin.stage("closed"))
    for each in (url, preview):
        assert fetch(f"{each}/x", follow_redirects=True).url.path == "/sign-in/"
        assert fetch(f"{each}/.ocx/enter?ticket=guess").status_code == 403
    stack.repo.grant("dev2", "h")
    with Dashboard(stack, "dev2") as person:
        seen = variables(person.http.get(f"{url}/deep?a=b", follow_redirects=True))
        assert seen["PATH_INFO"] == "/deep"
        assert seen["QUERY_STRING"] == "a=b"
        assert "HTTP_COOKIE" not in seen
        assert person.http.get(preview, follow_redirects=True).status_code == 404
        assert person.http.post(url, headers={"Origin": url}).status_code == 200
        assert person.http.post(url, headers={"Origin": preview}).status_code == 403
        stack.repo.grant("dev2", "")
        assert person.http.get(url).status_code == 302
    assert variables(admin.http.get(preview, follow_redirects=True))["OCX_PREVIEW"] == "1"


def test_a_private_app_takes_no_websocket_from_another_site(stack, admin):
    stack.repo.app("chat", private=True, **SERVICE)
    admin.ship("chat", {"server.py": WEBSOCKET})
    url = admin.url("chat")
    passed = {"Cookie": admin.http.get(url, follow_redirects=True).request.headers["Cookie"]}
    with websocket(url, origin=url, additional_headers=passed) as own:
        own.send("hello")
        assert own.recv(60) == "hello"
    with pytest.raises(InvalidStatus, match="403"):
        websocket(url, origin=admin.url("other"), additional_headers=passed)
    with pytest.raises(InvalidURI, match="/enter/"):
        websocket(url, origin=url)


def test_while_the_web_process_is_down_a_private_app_admits_only_who_still_may(stack, admin):
    stack.repo.app("inner", private=True)
    admin.ship("inner", {"index.html": "inside"})
    url = admin.url("inner")
    with Dashboard(stack, "dev") as leaving, Dashboard(stack, "member") as removed:
        assert leaving.http.get(url, follow_redirects=True).text == "inside"
        leaving.post("/sign-out/")
        for each in (admin, removed):
            assert each.http.get(url, follow_redirects=True).text == "inside"
        with stack.without("web"):
            stack.repo.grant("member", "")
            assert admin.http.get(url).text == "inside"
            assert [each.http.get(url).status_code for each in (leaving, removed)] == [503, 503]
            assert fetch(url).status_code == 503


def test_a_branchs_preview_keeps_its_address_as_the_branch_moves(stack, admin):
    stack.repo.app("moving", private=True)
    first = admin.stage("moving", {"index.html": "one"}, branch="feature/é")
    assert admin.http.get(admin.preview_url("moving", first), follow_redirects=True).text == "one"
    state = json.loads((stack.data / "apps/demo/state.json").read_text())
    (routes,) = (app["routes"] for app in state if app["name"] == "moving")
    (host,) = (each["host"] for each in routes if each["preview"] and each["to"] != first)
    url = f"http://{host}:{stack.port}"
    assert admin.http.get(url, follow_redirects=True).text == "one"
    admin.stage("moving", {"index.html": "two"}, branch="feature/é")
    admin.stage("moving", {"index.html": "elsewhere"}, branch="other")
    wait_for(lambda: admin.http.get(url).text == "two")
    assert admin.http.get(admin.preview_url("moving", first), follow_redirects=True).text == "one"


def test_slow_visitors_hold_up_neither_the_dashboard_nor_a_run(stack, admin):
    upload = f"POST /sign-in/ HTTP/1.1\r\nHost: localhost\r\nCookie: ocx_csrf={'a' * 32}\r\nContent-Length: 9999\r\n"
    upload += "Content-Type: application/x-www-form-urlencoded\r\n\r\nslow"
    reading = "GET /sign-in/ HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with ExitStack() as crowd:
        for start in [upload] * 200 + [reading] * 10:
            crowd.enter_context(socket.create_connection(("127.0.0.1", stack.port))).sendall(start.encode())
        assert admin.http.get("/").status_code == 200
        stack.settle()


def test_only_an_admin_runs_a_command_in_an_app_and_its_record_has_no_secret(stack, admin):
    stack.repo.app("tended", serve="cgi", command=["./app.cgi"], secrets=["TOKEN"], limits={"disk_mb": 1})
    wait_for(lambda: admin.http.get(admin.path("tended")).status_code == 200)
    assert "serves no cgi or service release" in stack.ocx("app", "exec", "tended", "--", "true").stderr
    admin.post(admin.path("tended", "secret/"), name="TOKEN", value="it's hunter2")
    admin.ship("tended", {"app.cgi": CGI}, modes={"app.cgi": "x"})
    assert "admin" in stack.ocx("app", "exec", "tended", "--user", "dev", "--", "true").stderr
    (stack.data / "apps/demo/tended/data/large").write_bytes(os.urandom(2 << 20))
    script = 'rm /data/large; cat; test "$TOKEN" = "$0"'
    done = stack.ocx("app", "exec", "tended", "--", "sh", "-ec", script, "it's hunter2", stdin="typed")
    assert done.returncode == 0, done.stderr
    assert done.stdout == "typed"
    (record,) = (each for each in stack.repo.said() if each.fields.get("kind") == "exec")
    assert record.sender == "admin"
    assert record.fields["command"] == f"sh -ec '{script}' '[secret]'"


def test_a_cgi_app_is_served_under_fossils_ext(each_fossil, repo, tmp_path):
    with Stack(tmp_path, repo).start() as stack, Dashboard(stack) as admin, visitor(base_url=stack.fossil_url) as dev:
        ship_cgi(admin, "plain")
        ship_cgi(admin, "inside", ext=True)
        preview = admin.preview_url("inside", admin.stage("inside"))
        wait_for(lambda: "PATH_INFO" in dev.get("/ext/inside/x").text)
        assert variables(dev.get("/ext/inside"))["FOSSIL_USER"] in ("", "nobody")
        assert dev.get("/ext/inside-next").status_code == 403
        assert dev.get("/ext/plain").status_code == 404
        dev.post("/login", data={"u": "dev", "p": password("dev")}, headers={"Referer": f"{stack.fossil_url}/login"})
        answer = dev.post("/ext/inside/a/b?c=d", content="a body", headers={"Content-Type": "text/x-own"})
        seen = variables(answer)
        assert [seen[name] for name in ("FOSSIL_USER", "SCRIPT_NAME", "PATH_INFO", "QUERY_STRING", "BODY")] == [
            *("dev", "/ext/inside", "/a/b", "c=d", "a body")
        ]
        assert "fossil-" not in answer.text
        assert str(repo.path) not in answer.text
        assert dev.get("/ext/inside/teapot").status_code == 418
        assert dev.get("/ext/inside-next/a?b=1").headers["Location"] == f"{preview}/a?b=1"
        claimed = {"Host": "ext.invalid", "OCX-Key": "guess", "OCX-Variables": '{"SCRIPT_NAME": "/ext/inside"}'}
        assert fetch(stack.url, headers=claimed).status_code == 404
        repo.app("inside", serve="cgi", command=["./app.cgi"], ext=True, private=True)
        wait_for(lambda: fetch(f"{stack.fossil_url}/ext/inside").status_code == 403)
        assert dev.get("/ext/inside").status_code == 200


def free_range(length):
    for first in range(22000, 30000, length):
        try:
            for port in range(first, first + length):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return range(first, first + length)
    pytest.fail("No range of ports is free.")


def test_a_range_of_ports_serves_where_there_is_no_wildcard_dns(tmp_path):
    ports = free_range(3)
    env = {"OCX_APPS_PORTS": f" {ports[0]} - {ports[-1]}", "OCX_APPS_DOMAIN": "127.0.0.1"}
    with (
        Repo(tmp_path / "demo.fossil") as repo,
        Stack(tmp_path, repo, **env).start() as stack,
        Dashboard(stack) as admin,
    ):
        assert fetch(f"http://127.0.0.1:{ports[0]}/sign-in/").status_code == 404
        url = admin.preview_url("one", ship_cgi(admin, "one"))
        assert "HTTP_COOKIE" not in variables(admin.http.get(url))
        releases = [admin.stage("one") for _ in range(3)]
        previews = [admin.preview_url("one", each) for each in releases]
        assert previews[0] == previews[2]
        assert len({url, *previews}) == 3
        assert fetch(previews[2]).status_code == 302
        assert variables(admin.http.get(previews[2], follow_redirects=True))["OCX_RELEASE"] == releases[2]
        assert stack.stop() == []
        assert list(stack.scratch.iterdir()) == []
        stack.start()
        assert variables(fetch(url))["OCX_PREVIEW"] == ""
