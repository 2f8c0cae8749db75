import heapq
from collections import Counter

import pytest

from core.web import pacing

_COST = 0.002
_POLL = {"HTTP_HX_REQUEST": "true", "REQUEST_METHOD": "GET", "PATH_INFO": "/"}


class Server:
    """A pacer with a clock of its own, before an application that takes `cost` for each request."""

    def __init__(self):
        self.now = self.used = self.held_up = 0.0
        self.cost, self.status, self.headers = _COST, "200 OK", []
        self._pacer = pacing.Pacer(self._answer)

    def monotonic(self):
        return self.now

    def thread_time(self):
        return self.used

    def _answer(self, environ, start_response):
        self.now, self.used = self.now + self.cost + self.held_up, self.used + self.cost
        start_response(self.status, self.headers)
        return [b"news"]

    def ask(self, person, environ=_POLL):
        """The seconds to stay away."""
        headers = {}
        assert self._pacer(environ | {"HTTP_COOKIE": person}, lambda _, given: headers.update(given)) == [b"news"]
        return float(headers.get("X-Wait", 0))

    def crowd(self, people, environ=_POLL):
        return [self.ask(f"other{person}", environ) for person in range(people)]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(pacing, "time", Server())
    return pacing.time


def test_a_crowd_shares_its_time_evenly_and_logs_go_first(server):
    kinds = {"log": _POLL, "panel": _POLL | {"PATH_INFO": "/panel", "HTTP_X_CAN_WAIT": "1"}}
    due, counts = [(0, kind, person) for kind in kinds for person in range(50)], {kind: Counter() for kind in kinds}
    while server.now < 600:
        at, kind, person = heapq.heappop(due)
        server.now = max(server.now, at)
        heapq.heappush(due, (server.now + max(0.5, server.ask(person, kinds[kind])), kind, person))
        counts[kind][person] += 1
    logs, panels = (sorted(each.values()) for each in counts.values())
    assert sum(logs + panels) * _COST / 600 == pytest.approx(0.04, rel=0.05)
    assert logs[-1] - logs[0] <= 2
    assert sum(logs) / sum(panels) == pytest.approx(5, rel=0.1)


def test_the_ninth_poller_makes_a_crowd_and_it_is_gone_once_they_stop(server):
    assert server.crowd(9) == [0] * 8 + [0.45]
    server.now += 6
    assert server.ask("me") == 0


def test_those_who_stay_away_as_they_were_asked_still_count(server):
    for _ in range(4):
        server.crowd(300)
    server.now += 10
    assert server.ask("me") == 1


@pytest.mark.parametrize("environ", [{"REQUEST_METHOD": "GET"}, _POLL | {"REQUEST_METHOD": "POST"}])
def test_whatever_is_no_poll_is_left_alone(server, environ):
    assert set(server.crowd(100, environ)) == {0}


@pytest.mark.parametrize(("status", "headers"), [("200 OK", [("HX-Redirect", "/sign-in/")]), ("404 Not Found", [])])
def test_those_who_are_sent_away_make_no_crowd(server, status, headers):
    server.status, server.headers = status, headers
    assert set(server.crowd(100)) == {0}


def test_time_that_polls_spend_held_up_by_each_other_is_no_cost(server):
    server.held_up = 0.2
    assert server.crowd(9)[-1] == 0.45


def test_a_wait_grows_by_steps_to_half_a_minute_and_falls_at_once(server):
    server.cost = 0.1
    assert [server.crowd(20)[-1] for _ in range(6)] == [1, 3, 7, 15, 30, 30]
    server.cost = _COST
    assert [server.crowd(20)[-1] for _ in range(4)][-1] == 1
