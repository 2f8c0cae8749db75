"""People who watch live logs: each sends the polls that a run's page sends. They have a process of their own."""

import html
import multiprocessing
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import pairwise

_ARRIVING_SECONDS = 4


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
    os.nice(19)  # real ones have machines of their own
    with ThreadPoolExecutor(2 * len(people)) as threads:
        logs, pages = [], []
        for cookie, path in people:
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                page = _get(connection, path, {"Cookie": cookie})[1]
            headers = {"Cookie": cookie, "HX-Request": "true"}
            logs.append(threads.submit(_follow_log, port, headers, page, over))
            pages.append(threads.submit(_follow_page, port, headers, path, over))
        time.sleep(_ARRIVING_SECONDS)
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


def _pause(response, tick):
    """Until the page's first tick after the time that the server asks for."""
    return tick * (float(response.getheader("X-Wait", 0)) // tick + 1)


def _follow_log(port, headers, text, over):
    over.wait(random.random() / 2)
    updated, pause = [time.monotonic()], 0.5
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while not over.wait(pause):
            text = re.search(r'id="log-end" hx-get="[^"]+"', text)[0]
            response, more = _get(connection, html.unescape(text.split('"')[-2]), headers)
            pause = _pause(response, 0.5)
            if more:
                text = more
                updated.append(time.monotonic())
    return [later - earlier for earlier, later in pairwise([*updated, time.monotonic()])]


def _follow_page(port, headers, path, over):
    version, pause = "", random.random()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while not over.wait(pause):
            if pause > 20:  # the server may have closed it
                connection.close()
            response = _get(connection, path, headers | {"X-Version": version, "X-Can-Wait": "1"})[0]
            version, pause = response.getheader("X-Version", version), _pause(response, 1)
