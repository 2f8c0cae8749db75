"""A person at the dashboard of a real `ocx up`, and a visitor of its apps."""

import re
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from html import unescape
from urllib.parse import urlsplit

import httpx
from playwright.sync_api import Error as PlaywrightError
from websockets.sync.client import connect

from tests.support import wait_for
from tests.support.repo import password


class ByName(httpx.HTTPTransport):
    """Browsers resolve *.localhost themselves, and the system may not. Every name leads to this machine."""

    def handle_request(self, request):
        url = request.url.copy_with(host="127.0.0.1", scheme="http")
        return super().handle_request(
            httpx.Request(request.method, url, headers=request.headers, stream=request.stream)
        )


def visitor(**options):
    return httpx.Client(transport=ByName(), trust_env=False, timeout=60, **options)


def fetch(url, method="GET", **options):
    with visitor() as client:
        return client.request(method, url, **options)


class Dashboard:
    def __init__(self, stack, login="admin"):
        self.stack, self.repo = stack, stack.repo
        self.http = visitor(base_url=stack.url)
        self.http.get("/sign-in/")
        assert self.post("/sign-in/", username=login, password=password(login)).status_code == 302

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()

    def post(self, path, /, **form):
        return self.http.post(path, data={"csrfmiddlewaretoken": self.http.cookies["ocx_csrf"], **form})

    def path(self, app, rest=""):
        return f"/projects/{self.repo.path.stem}/apps/{app}/{rest}"

    def page(self, app, rest=""):
        response = self.http.get(self.path(app, rest))
        assert response.status_code == 200, response.text
        return response.text

    def answer(self, request):
        (answer,) = wait_for(lambda: self.repo.answers(request), f"the answer to {request}")
        wait_for(lambda: self.stack.query("SELECT 1 FROM mirror_artifact WHERE hash = ? AND NOT unread", answer.hash))
        return answer

    def stage(self, app, files=None, **more):
        """Returns the release's id."""
        checkout = self.repo.commit(files, **more) if files else "trunk"
        answer = self.answer(self.repo.stage(app, checkout=checkout))
        assert answer.fields["kind"] == "staged", answer.text
        return answer.hash

    def current(self, app):
        rows = self.stack.query("SELECT release FROM releases_serving WHERE app = ? ORDER BY position DESC", app)
        return rows[0][0] if rows else ""

    def press(self, button, app, release, replaces=None):
        """Returns the request's id."""
        replaces = self.current(app) if replaces is None else replaces
        response = self.post(self.path(app, f"{button}/"), release=release, replaces=replaces)
        if response.status_code == 200:  # it asks first
            shown = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', response.text)
            response = self.post(self.path(app, f"{button}/"), **{name: unescape(value) for name, value in shown})
        return re.search(r"/requests/(\w+)/", response.headers["Location"])[1]

    def switch(self, button, app, release, replaces=None):
        return self.answer(self.press(button, app, release, replaces)).fields

    def ship(self, app, files=None, **more):
        release = self.stage(app, files, **more)
        answer = self.switch("accept", app, release)
        assert answer["kind"] == "served", answer
        return release

    def url(self, app):
        return f"http://{app}--{self.repo.path.stem}.localhost:{urlsplit(self.stack.url).port}"

    def preview_url(self, app, release):
        return re.findall(r'href="([^"]+)/"\s+rel="noreferrer"', self.page(app, f"releases/{release}/"))[-1]


@contextmanager
def new_context(browser, **options):
    """Closing a context has no time limit, and can hang. So it goes with its browser, whose end has one."""
    context = browser.new_context(**options)
    try:
        yield context
    finally:
        for page in context.pages:
            with suppress(PlaywrightError):  # the page may be leaving by itself
                page.goto("about:blank")


def errors_of(page, expected=()):
    """A list that gains what the page logs or throws, unless that has one of the `expected` words."""
    errors = []
    expected = (*expected, "[object Event]")  # htmx logs a stream that ends, as it may when its page is left
    page.on("console", lambda message: any(each in message.text for each in expected) or errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    return errors


def sign_in(page, stack, login="dev"):
    """In a browser."""
    page.goto(stack.url)
    page.get_by_label("Login").fill(login)
    page.get_by_label("Password").fill(password(login))
    page.keyboard.press("Enter")
    page.get_by_role("heading", name="Overview").wait_for()


@contextmanager
def visits(url, version_of):
    """While the block lasts, counts each version's answers, and each kind of failure."""
    answers, over = Counter(), threading.Event()

    def visit():
        with visitor() as client:
            while not over.wait(0.1):
                try:
                    response = client.get(url)
                    answers[version_of(response) if response.is_success else response.text] += 1
                except httpx.HTTPError as error:
                    answers[repr(error)] += 1

    with ThreadPoolExecutor(2) as visitors:
        running = [visitors.submit(visit) for _ in range(2)]
        try:
            yield answers
        finally:
            over.set()
        for each in running:
            each.result()


def websocket(url, **options):
    parts = urlsplit(url)
    connection = socket.create_connection(("127.0.0.1", parts.port))
    return connect(parts._replace(scheme="ws").geturl(), sock=connection, open_timeout=60, close_timeout=0.1, **options)
