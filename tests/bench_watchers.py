"""People who watch live logs: each sends the polls that a run's page sends. They have a process of their own."""

import html
import multiprocessing
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import pairwise


@contextmanager
def watching(port, people):
    """`people` are cookies, each with a run's path. Afterwards the list that it gives has the times between updates."""
    context, gaps = multiprocessing.get_context("spawn"), []
    over, (ours, theirs) = context.Event(), context.Pipe()
    process = context.Process(target=_watch, args=(port, people, over, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield gaps
    finally:
        over.set()
        gaps += ours.recv()
        process.join()


def _watch(port, people, over, pipe):
    with ThreadPoolExecutor(2 * len(people)) as threads:
        logs, pages = [], []
        for cookie, path in people:
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                page = _get(connection, path, {"Cookie": cookie})[1]
            headers = {"Cookie": cookie, "HX-Request": "true"}
            logs.append(threads.submit(_follow_log, port, headers, page, over))
            pages.append(threads.submit(_follow_page, port, headers, path, over))
        pipe.send("watching")
        for each in pages:
            each.result()
        pipe.send([gap for each in logs for gap in each.result()])


def _get(connection, path, headers):
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status in (200, 204), (path, response.status)
    return response, text


def _follow_log(port, headers, text, over):
    over.wait(random.random() / 2)
    updated = [time.monotonic()]
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while not over.wait(0.5):
            text = re.search(r'id="log-end" hx-get="[^"]+"', text)[0]
            if more := _get(connection, html.unescape(text.split('"')[-2]), headers)[1]:
                text = more
                updated.append(time.monotonic())
    return [later - earlier for earlier, later in pairwise([*updated, time.monotonic()])]


def _follow_page(port, headers, path, over):
    version = ""
    over.wait(random.random())
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while not over.wait(1):
            version = _get(connection, path, headers | {"X-Version": version})[0].getheader("X-Version", version)
