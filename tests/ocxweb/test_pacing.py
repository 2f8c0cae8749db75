from collections import Counter

from ocxweb.web import pacing

_COST = 0.01


def served(people, seconds=60, headers=(), kind="HTTP_HX_REQUEST"):
    """How often each one's poll reached Django, when each asks twice a second."""
    counts, now = Counter(), [0.0]

    def django(environ, start_response):
        counts[environ["HTTP_COOKIE"]] += 1
        now[0] += _COST
        start_response("200 OK", list(headers))
        return [b"news"]

    pacer = pacing.Pacer(django, lambda: now[0])
    for tick in range(2 * seconds):
        now[0] = max(now[0], tick / 2)
        for person in range(people):
            pacer({kind: "true", "REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_COOKIE": person}, lambda *_: None)
    return list(counts.values())


def test_a_crowd_shares_a_fifth_of_the_time_evenly():
    counts = served(100)
    assert 0.15 < sum(counts) * _COST / 60 < 0.23
    assert max(counts) - min(counts) <= 2


def test_a_few_people_and_whatever_is_no_poll_are_always_served():
    assert set(served(8)) == {120}
    assert set(served(100, kind="HTTP_OTHER")) == {120}


def test_those_who_are_not_signed_in_make_no_crowd():
    assert set(served(100, headers=[("HX-Redirect", "/sign-in/")])) == {120}


def test_a_crowds_polls_are_served_one_at_a_time():
    statuses = []

    def poll(person, meanwhile=None):
        environ = {"HTTP_HX_REQUEST": "true", "REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_COOKIE": person}
        pacer(environ | {"meanwhile": meanwhile}, lambda status, _: statuses.append(status[:3]))

    def django(environ, start_response):
        if environ["meanwhile"]:
            poll(environ["meanwhile"])
        start_response("200 OK", [])

    pacer = pacing.Pacer(django, lambda: 0)
    poll(1, meanwhile=2)
    for person in range(3, 10):
        poll(person)
    poll(1, meanwhile=2)
    poll(2)
    assert statuses == ["200"] * 9 + ["204", "200", "200"]
