import threading
from collections import Counter

import pytest

from ocxweb.web import pacing
from tests.support import wait_for

_COST = 0.01


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 1e-9


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", Clock())
    return pacing.time


def ask(pacer, person, kind="HTTP_HX_REQUEST", **more):
    """The status, and the seconds to stay away."""
    answers = []
    environ = {kind: "true", "REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_COOKIE": person, **more}
    pacer(environ, lambda status, headers: answers.append((status[:3], float(dict(headers).get("X-Wait", 0)))))
    return answers[0]


def paced(clock, crowd=0, headers=()):
    def django(environ, start_response):
        environ.get("meanwhile", list)()
        clock.now += _COST
        start_response("200 OK", list(headers))
        return [b"news"]

    pacer = pacing.Pacer(django)
    for person in range(crowd):
        ask(pacer, f"other{person}")
    return pacer


def served(clock, people, seconds=60, headers=(), kind="HTTP_HX_REQUEST"):
    """How often each one's poll reached Django, when each asks twice a second whatever it is told."""
    counts, pacer, began = Counter(), paced(clock, headers=headers), clock.now
    for tick in range(2 * seconds):
        clock.now = max(clock.now, began + tick / 2)
        counts.update(person for person in range(people) if ask(pacer, person, kind)[0] == "200")
    return list(counts.values())


def test_a_crowd_shares_a_fifth_of_the_time_evenly(clock):
    counts = served(clock, 100)
    assert 0.15 < sum(counts) * _COST / 60 < 0.23
    assert max(counts) - min(counts) <= 2


def test_a_few_people_and_whatever_is_no_poll_are_always_served(clock):
    assert set(served(clock, 8)) == {120}
    assert set(served(clock, 100, kind="HTTP_OTHER")) == {120}


def test_those_who_are_not_signed_in_make_no_crowd(clock):
    assert set(served(clock, 100, headers=[("HX-Redirect", "/sign-in/")])) == {120}


def test_a_poller_in_a_crowd_is_told_when_to_come_back(clock):
    pacer = paced(clock, crowd=40)
    assert ask(pacer, "me") == ("200", 2)
    clock.sleep(1.49)
    assert ask(pacer, "me") == ("204", 0.5)
    clock.sleep(0.5)
    assert ask(pacer, "me")[0] == "200"
    clock.sleep(30)
    assert ask(pacer, "me") == ("200", 0), "the crowd has gone"


@pytest.mark.parametrize(("crowd", "during", "after"), [(8, 0, 0), (40, 0.2, 0.02)])
def test_a_crowds_polls_give_way_to_other_requests_but_not_for_ever(clock, crowd, during, after):
    pacer, delays = paced(clock, crowd), []

    def poll(person):
        began = clock.now
        assert ask(pacer, person, meanwhile=lambda: delays.append(round(clock.now - began, 3)))[0] == "200"

    clock.sleep(2)
    ask(pacer, "someone", "HTTP_OTHER", meanwhile=lambda: poll("other1"))
    poll("other2")
    assert delays == [during, after]


def test_a_crowds_polls_are_served_one_at_a_time_and_hold_few_threads(clock):
    pacer, go, inside, statuses = paced(clock, crowd=9), threading.Event(), [], []

    def stay():
        inside.append(threading.get_ident())
        go.wait(30)

    def poll(person):
        statuses.append(ask(pacer, person, meanwhile=stay)[0])

    threads = [threading.Thread(target=poll, args=[person]) for person in range(40)]
    for each in threads:
        each.start()
    wait_for(lambda: len(statuses) == 8 and inside, "the polls that find the line full")
    assert (len(inside), set(statuses)) == (1, {"204"})
    go.set()
    for each in threads:
        each.join()
    assert Counter(statuses) == {"200": 32, "204": 8}


def test_a_short_request_does_not_end_the_wait_for_a_longer_one(clock):
    pacer = paced(clock, crowd=40)

    def meanwhile():
        began, short = clock.now, threading.Thread(target=ask, args=(pacer, "a node", "HTTP_OTHER"))
        short.start()
        short.join()
        ask(pacer, "me")
        assert clock.now - began == pytest.approx(0.2 + _COST)

    ask(pacer, "someone", "HTTP_OTHER", meanwhile=meanwhile)


def test_with_no_lull_the_waits_of_those_in_line_do_not_add_up(clock, monkeypatch):
    pacer = paced(clock, crowd=40)
    threads = [threading.Thread(target=ask, args=(pacer, person)) for person in range(10)]

    def busy(seconds):
        wait_for(lambda: pacer._in_line == len(threads), "the whole line")
        ask(pacer, "someone", "HTTP_OTHER")

    ask(pacer, "someone", "HTTP_OTHER")
    monkeypatch.setattr(clock, "sleep", busy)
    began = clock.now
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert clock.now - began == pytest.approx(0.5 + 10 * _COST, abs=2 * _COST)


def test_one_slow_poll_costs_its_poller_no_more_than_the_next(clock):
    pacer = paced(clock, crowd=63)
    unlucky, lucky = ask(pacer, "unlucky", meanwhile=lambda: clock.sleep(0.2))[1], ask(pacer, "lucky")[1]
    assert unlucky <= lucky < 5
