"""Apps behind OCX's proxy, beside a plain Caddy that serves the same file and reaches the same program."""

import os
import re
import signal
import statistics
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from ocxlib import host_checks
from tests.support import free_port, services, wait_for
from tests.support.dashboard import fetch

PAGE = "<p>Hello</p>\n" * 315  # 4 KiB
_SECONDS, _ROUNDS, _SWITCHES = 5, 3, 20
_TARGETS = {"A static site": 0.7, "A service": 0.5}
# nginx, because it is faster than any proxy in front of it. So the proxies are what is measured.
_NGINX = """daemon off; master_process off; pid {tmp}/nginx.pid; error_log stderr crit; events {{}}
http {{ access_log off; keepalive_requests 1000000; server {{ listen 127.0.0.1:{port}; root {root}; }}
  client_body_temp_path {tmp}; proxy_temp_path {tmp}; fastcgi_temp_path {tmp}; uwsgi_temp_path {tmp};
  scgi_temp_path {tmp}; }}
"""


def _wrk(url, seconds):
    parts = urlsplit(url)
    command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "--timeout=30s", "-H", f"Host: {parts.netloc}"]
    return subprocess.Popen([*command, f"http://127.0.0.1:{parts.port}/"], stdout=subprocess.PIPE, text=True)


def _result(wrk):
    """Requests a second, requests, and those that failed."""
    printed = wrk.communicate()[0]
    failures = " ".join(re.findall(r"(?:Socket errors|3xx responses):(.*)", printed))
    failed = sum(map(int, re.findall(r"\d+", failures)))
    return (
        float(re.search(r"Requests/sec: *([\d.]+)", printed)[1]),
        int(re.search(r"(\d+) requests in", printed)[1]),
        failed,
    )


@contextmanager
def _plain_caddy():
    """Gives the addresses of its static site and of its service."""
    files, proxied, behind = free_port(), free_port(), free_port()
    with services.open_folder() as folder:
        (folder / "index.html").write_text(PAGE)
        (folder / "nginx.conf").write_text(_NGINX.format(tmp=folder, port=behind, root=folder))
        (folder / "Caddyfile").write_text(
            f"{{\n admin off\n}}\n:{files} {{\n bind 127.0.0.1\n root * {folder}\n file_server\n}}\n"
            f":{proxied} {{\n bind 127.0.0.1\n reverse_proxy 127.0.0.1:{behind}\n}}\n"
        )
        caddy = [host_checks.caddy(), "run", "--config", folder / "Caddyfile"]
        with (
            services.running([services.program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]),
            services.running(caddy, env={"PATH": os.environ["PATH"], "HOME": str(folder)}, stderr=subprocess.DEVNULL),
        ):
            urls = [f"http://127.0.0.1:{port}" for port in (files, proxied)]
            wait_for(lambda: all(services.succeeds("curl", "-fs", url) for url in urls), "the plain Caddy")
            yield urls


def _switches(admin, releases):
    """At the load of the measurement. Returns whether no request failed."""
    url, times, wrk = admin.url("api"), [], _wrk(admin.url("api"), 3600)
    try:
        for number in range(_SWITCHES):
            asked = time.time()
            assert admin.switch("rollback", "api", releases[number % 2])["kind"] == "served"
            assert fetch(f"{url}/version").text == "ab"[number % 2]
            times.append(time.time() - asked)
            time.sleep(3)  # so the old one is stopped under load too
    finally:
        wrk.send_signal(signal.SIGINT)
    rate, count, failed = _result(wrk)
    took = f"each in {statistics.median(times) * 1000:.0f} ms"
    print(
        f"{_SWITCHES} switches of the service, {took}: {failed} of {count:,} requests failed, at {rate:,.0f} a second"
    )
    return not failed


def measure(admin):
    """Returns whether each target was reached."""
    admin.repo.app("pages")
    admin.ship("pages", {"index.html": PAGE})
    admin.repo.app("api", serve="service", command=[services.program("nginx"), "-e", "stderr", "-c", "/src/nginx.conf"])
    files = {"index.html": PAGE, "nginx.conf": _NGINX.format(tmp="/tmp", port=8000, root="/src")}
    releases = [admin.ship("api", files | {"version": version}) for version in "ab"]
    reached = True
    print(f"\n{'Requests a second, for 4 KiB':36}    OCX  Caddy  Ratio")
    with _plain_caddy() as plain:
        for (label, target), *urls in zip(_TARGETS.items(), map(admin.url, ("pages", "api")), plain, strict=True):
            assert [fetch(url).text for url in urls] == [PAGE, PAGE]
            rounds = [[_result(_wrk(url, _SECONDS)) for url in urls] for _ in range(_ROUNDS)]
            ours, theirs = (statistics.median(rate for rate, _, _ in side) for side in zip(*rounds, strict=True))
            is_met = ours >= target * theirs and not any(failed for each in rounds for _, _, failed in each)
            verdict = f"{'reached' if is_met else 'MISSED'}: at least {target}"
            print(f"  {label:34}{ours:7.0f}{theirs:7.0f}{ours / theirs:7.2f}  {verdict}", flush=True)
            reached &= is_met
    return _switches(admin, releases) and reached
