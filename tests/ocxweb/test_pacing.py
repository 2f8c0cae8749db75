from collections import Counter

from ocxweb.web import pacing

_COST = 0.01


def served(monkeypatch, people, seconds=60, headers=(), kind="HTTP_HX_REQUEST"):
    """How often each one's poll reached Django, when each asks twice a second."""
    counts, now = Counter(), [0.0]
    monkeypatch.setattr(pacing.time, "thread_time", lambda: counts.total() * _COST)

    def django(environ, start_response):
        counts[environ["HTTP_COOKIE"]] += 1
        start_response("200 OK", list(headers))
        return [b"news"]

    pacer = pacing.Pacer(django, lambda: now[0])
    for _ in range(2 * seconds):
        now[0] += 0.5
        for person in range(people):
            pacer({kind: "true", "REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_COOKIE": person}, lambda *_: None)
    return list(counts.values())


def test_a_crowd_shares_a_fifth_of_the_time_evenly(monkeypatch):
    counts = served(monkeypatch, 100)
    assert 0.15 < sum(counts) * _COST / 60 < 0.23
    assert max(counts) - min(counts) <= 2


def test_a_few_people_and_whatever_is_no_poll_are_always_served(monkeypatch):
    assert set(served(monkeypatch, 8)) == {120}
    assert set(served(monkeypatch, 100, kind="HTTP_OTHER")) == {120}


def test_those_who_are_not_signed_in_make_no_crowd(monkeypatch):
    assert set(served(monkeypatch, 100, headers=[("HX-Redirect", "/sign-in/")])) == {120}
