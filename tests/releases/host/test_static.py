"""Static sites, as other hosts serve them."""

import gzip

import pytest

from ocxlib import paths
from ocxlib.errors import OcxError
from tests.support.dashboard import visitor

PAGES = {"index.html": "home", "about.html": "about", "docs/index.html": "docs", "v1.2.html": "old", "a~/b.html": "b"}
PAGES |= {"a.html": "a", "both.html": "file", "both/index.html": "folder", "100% {env.HOME} *?.html": "odd"}


def answers(hosting, *targets):
    with visitor() as client:
        responses = {target: client.get(hosting.url() + target) for target in targets}
    return {target: (each.status_code, each.headers.get("Location", each.text)) for target, each in responses.items()}


# With a rule for every path, the proxy asks the app host each time, and must give the same.
@pytest.mark.parametrize("rules", [{}, {"_headers": "/*\n  X-Asked: yes"}], ids=["direct", "asked"])
def test_pages_have_addresses_without_html(each_caddy, hosting, rules):
    hosting.serve(PAGES | rules | {"404.html": "lost"})
    expected = {"/": "home", "/index.html": "home", "/about": "about", "/about.html": "about", "/docs/": "docs"}
    expected |= {"/v1.2": "old", "/a": "a", "/a~/b": "b", "/both": "file", "/both/": "folder", "/about?x=1": "about"}
    expected |= {"/100%25%20%7Benv.HOME%7D%20%2A%3F": "odd"}
    assert answers(hosting, *expected) == {target: (200, text) for target, text in expected.items()}
    assert {hosting.get(target).headers["Content-Type"] for target in expected} == {"text/html; charset=utf-8"}
    assert answers(hosting, "/docs?a=b", "/about/") == {"/docs?a=b": (301, "/docs/?a=b"), "/about/": (301, "/about")}
    missing = ["/absent", "/about~", "/_headers", "/*", "/abou%3F", "/%2e%2e/%2e%2e/known"]
    assert answers(hosting, "//docs") == {"//docs": (301, "/docs/")}
    assert answers(hosting, *missing) == dict.fromkeys(missing, (404, "lost"))
    assert hosting.get("/absent", headers={"Range": "bytes=0-1", "If-None-Match": "*"}).text == "lost"
    etag = hosting.get("/about").headers["ETag"]
    assert hosting.get("/about", headers={"If-None-Match": etag}).status_code == 304
    assert [name for name in hosting.get("/about").headers if name.startswith("ocx-")] == []
    assert any(paths.routes().glob("static/*/about~")) == (not rules)


def test_a_doubled_slash_gets_past_no_rule(each_caddy, hosting):
    rules = {"_redirects": "/private/* /404.html 404!", "_headers": "/open/*\n  X-Rule: yes"}
    hosting.serve(rules | {"private/a/index.html": "hidden", "open/a.js": "open", "404.html": "lost"})
    hidden = ["/private/a/", "//private/a/", "/%2Fprivate//a/index.html", "/open/%2e%2e/private/a/"]
    assert answers(hosting, *hidden) == dict.fromkeys(hidden, (404, "lost"))
    assert hosting.get("//open//a.js").headers["X-Rule"] == "yes"


def test_a_single_page_app_gets_its_shell(hosting):
    hosting.serve({"200.html": "shell", "index.html": "home", "404.html": "lost", "a.js": "script"})
    assert answers(hosting, "/users/7", "/a.js", "/.env") == {
        "/users/7": (200, "shell"),
        "/a.js": (200, "script"),
        "/.env": (404, "lost"),
    }
    hosting.serve({"index.html": "shell", "a.js": "script", "_redirects": "/*   /index.html   200"})
    assert answers(hosting, "/users/7", "/a.js") == {"/users/7": (200, "shell"), "/a.js": (200, "script")}


REDIRECTS = """\ufeff# Saved on Windows
/old            /about
/blog/:year/:slug\t/posts/:slug?year=:year  302  # a comment
/docs/*         https://docs.example.org:8443/:splat#top 308
/about          /never
/forced         /about 302!
/café           /about
/gone/*         /404.html 410
/strip/*        /:splat
/slash          /slash/ 301!
/api/*          https://api.example.org/:splat 200
/en             /en/ 302 Language=en
/alone
""".replace("\n", "\r\n")


def test_redirects_are_followed_and_lines_that_cannot_be_are_named(hosting):
    files = {"index.html": "", "about.html": "about", "forced.html": "hidden", "404.html": "lost"}
    spec = hosting.serve(files | {"_redirects": REDIRECTS, "slash/index.html": "in"})
    expected = {
        "/old/?a=1": (301, "/about?a=1"),
        "/blog/2026/a%20b%26c": (302, "/posts/a%20b%26c?year=2026"),
        "/docs/a/b?q": (308, "https://docs.example.org:8443/a/b?q#top"),
        "/docs": (308, "https://docs.example.org:8443/#top"),
        "/about": (200, "about"),
        "/forced": (302, "/about"),
        "/caf%C3%A9": (301, "/about"),
        "/gone/x": (410, "lost"),
        "/strip//example.org": (301, "/example.org"),
        "/strip/%5Cexample.org%0D%0Aa:b": (301, "/%5Cexample.org%0D%0Aa%3Ab"),
        "/slash/": (200, "in"),
        "/api/x": (404, "lost"),
        "/_redirects": (404, "lost"),
    }
    assert answers(hosting, *expected) == expected
    assert [each.partition(" of")[0] for each in hosting.status(spec).warnings] == ["Line 11", "Line 12", "Line 13"]


HEADERS = """
/*
  X-Frame-Options: SAMEORIGIN
  link: </a.css>
/assets/*
  Cache-Control: public, max-age=31536000
  Link: </b.css>
  ! X-Frame-Options
  Ocx-File: /etc/passwd
  Set-Cookie: ocx_session=stolen
https://example.org/*
  X-Elsewhere: yes
"""


def test_headers_are_added(each_caddy, hosting):
    spec = hosting.serve({"index.html": "home", "assets/a.js": "script", "_headers": HEADERS})
    home, script = hosting.get("/"), hosting.get("/assets/a.js")
    assert home.headers["Cache-Control"] == "no-cache"
    assert home.headers["Content-Security-Policy"].endswith(f"http://localhost:{hosting.port} 'self'")
    assert script.text == "script"
    assert script.headers["Cache-Control"] == "public, max-age=31536000"
    assert script.headers["Link"] == "</a.css>, </b.css>"
    assert not {"x-frame-options", "set-cookie", "x-elsewhere"} & set(script.headers)
    assert len(hosting.status(spec).warnings) == 4


def test_rules_that_could_never_work_are_named(hosting):
    unusable = ["/search?x=1 /a", "/p/:slug.html /a", "/u/:user-id /a", "/old/* /blog/*", "/typo/:slug /blog/:id"]
    files = {"index.html": "", "blog/index.html": "blog", "404.html": "lost"}
    files["_redirects"] = "\n".join([*unusable, "/news /blog 200", "/deck https://example.org/:p:/g"])
    files["_headers"] = "/:slug\n  X-Slug: :slug\n/assets/*\n  Cache-Control: max-age=31536000"
    assert len(hosting.status(hosting.serve(files)).warnings) == len(unusable) + 1
    assert answers(hosting, "/news", "/old/a") == {"/news": (200, "blog"), "/old/a": (404, "lost")}
    assert hosting.get("/assets/absent.js").headers["Cache-Control"] == "no-cache"


def test_a_site_that_expects_a_password_is_not_served_without_one(hosting):
    with pytest.raises(OcxError, match='"private"'):
        hosting.serve({"index.html": "", "_headers": "/*\n  Basic-Auth: me:secret"})


def test_files_have_their_types_and_text_is_compressed(each_caddy, hosting):
    types = {"a.webmanifest": "application/manifest+json", "a.csv": "text/csv; charset=utf-8", "A.PNG": "image/png"}
    types |= {"a.epub": "application/epub+zip", "LICENSE": "application/octet-stream", "a.wasm": "application/wasm"}
    script = "let a = 1;\n" * 1000
    hosting.serve(dict.fromkeys([*types, "index.html", "a.js", "A.JS"], script))
    assert {name: hosting.get(f"/{name}").headers["Content-Type"] for name in types} == types
    for url in (f"{hosting.url()}/a.js", f"{hosting.url()}/A.JS"):
        with visitor() as client, client.stream("GET", url, headers={"Accept-Encoding": "gzip"}) as sent:
            assert gzip.decompress(b"".join(sent.iter_raw())).decode() == script
            assert "Accept-Encoding" in sent.headers["Vary"]
    assert "Content-Encoding" not in hosting.get("/A.PNG").headers
    part = hosting.get("/a.js", headers={"Range": "bytes=0-1999"})
    assert "Content-Encoding" not in part.headers
    assert part.text == script[:2000]


def test_a_release_that_is_not_the_built_site_is_warned_of(hosting):
    vite = hosting.serve({"index.html": "source", "dist/index.html": "built"}, build="vite")
    assert 'set "folder" to dist' in hosting.status(vite).warnings[0]
    assert '"folder"' in hosting.status(hosting.serve({"dist/index.html": "home"})).warnings[0]
    assert hosting.status(hosting.serve({"_redirects": "/ /en/", "en/index.html": "home"})).warnings == []


def test_a_link_that_leaves_the_release_is_never_followed(hosting):
    links = {".venv/passwd": "/etc/passwd", "shown": ".venv"}
    hosting.serve({"index.html": "home"} | links, modes=dict.fromkeys(links, "l"))
    assert hosting.get("/shown/passwd").status_code == 404
    for name in ("passwd", "_headers"):
        with pytest.raises(OcxError, match="leaves the release"):
            hosting.serve({"index.html": "home", name: "/etc/passwd"}, modes={name: "l"})


def test_no_host_name_leads_to_another_apps_files(each_caddy, hosting):
    hosting.serve({"index.html": "home"})
    for host in ("..", ".", "*", "app--demo.localhos*", "port_1"):
        for path in ("/", "/app--demo.localhost/", "/static/app--demo.localhost/"):
            assert hosting.get(path, headers={"Host": host}).status_code == 404
    assert hosting.get(headers={"Host": "APP--demo.localhost."}).text == "home"
