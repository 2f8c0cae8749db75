"""Tags, schedules, path filters, and runs that a newer check-in supersedes."""

from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from django.utils import timezone

from core.mirror.models import Outgoing
from ocxlib.fossil import artifacts, cards, checkins
from ocxlib.protocol import pages
from ocxlib.protocol.schemas import Invalid
from ops.models import Notification
from patterns.models import Pattern
from runs import badges, schedules
from runs.models import Run
from tests.support.repo import Repo
from tests.support.server import as_shown, mirror


def runs(server):
    server.sync()
    return list(Run.objects.order_by("position"))


def asked(server):
    return [(run.request["checkout"], run.request.get("tag")) for run in runs(server)]


def test_a_tag_starts_one_run_for_each_check_in(each_fossil, repo, server):
    old = repo.commit({"a": "0"}, tags=[("+", "sym-v0", "*")])
    repo.pattern("publish", command=["true"], on_tags=["v*"], tags=["v*"])
    first = repo.commit({"a": "1"}, tags=[("+", "sym-v1", "*"), ("+", "sym-other", "*")])
    repo.commit({"a": "2"}, branch="v9")
    assert asked(server) == [(first, "v1")]
    repo.fossil("tag", "add", "v0.1", old, "-R", repo.path, "--user", "dev2")
    repo.tag(first, "v1", "-"), repo.tag(first, "v1"), repo.tag(first, "verify-failed")
    assert asked(server) == [(first, "v1"), (old, "v0.1")]
    assert [run.asker for run in runs(server)] == ["dev", "dev2"]
    assert [server.node.claim().tag for _ in range(2)] == ["v1", "v0.1"]
    second = repo.commit({"a": "3"})
    repo.tag(first, "v1", "-"), repo.tag(second, "v1"), repo.tag(second, "v1")
    expected = [(first, "v1"), (old, "v0.1"), (second, "v1")]
    assert asked(server) == expected
    unseen = repo.commit({"a": "4"})
    repo.tag(unseen, "v2"), repo.tag(unseen, "v" * 300), repo.tag(second, "v1")
    server.lose_database()
    assert asked(server) == [*expected, (unseen, "v2")]
    before = mirror()["Run"]
    server.lose_database()
    assert mirror()["Run"] == before


def test_a_tag_that_comes_before_its_check_in_starts_it(repo, server):
    repo.pattern("publish", command=["true"], on_tags=["*"])
    parent = checkins.resolve(repo.repository)
    checkin = artifacts.Checkin(date=artifacts.next_date(), user="dev", comment="Late", files=(), parents=(parent,))
    name = cards.name_of(checkin.encode())
    repo.tag(name, "v1")
    assert asked(server) == []
    repo.push("dev", checkin)
    assert asked(server) == [(name, "v1")]


def test_history_and_imported_tags_start_nothing(repo, server, tmp_path):
    with Repo(tmp_path / "old.fossil") as old:
        old.pattern("publish", command=["true"], on_tags=["*"])
        tip = old.commit({"a": "1"}, tags=[("+", "sym-v1", "*")])
        old.tag(tip, "v2")
        server.attach(old)
        imported = old.commit({"a": "2"}, tags=[("+", "git-commit", "*", "a" * 40)])
        tags = [("+", "sym-v3", imported, checkins.AS_TAG), ("+", "sym-v4", imported, checkins.AS_BRANCH)]
        control = artifacts.Control(date=artifacts.next_date(), user="admin", tags=[artifacts.Tag(*t) for t in tags])
        old.push("admin", control)
        assert asked(server) == []
        assert list(checkins.tag_sources(old.repository, imported)) == ["v3"]
        old.tag(imported, "v5")
        assert asked(server) == [(imported, "v5")]


@pytest.mark.parametrize(
    ("line", "after", "expected"),
    [
        ("30 2 * * *", "2027-03-26 12:00", ["03-27 01:30", "03-28 01:00", "03-29 00:30"]),
        ("30 2 * * *", "2027-10-29 12:00", ["10-30 00:30", "10-31 00:30", "11-01 01:30"]),
        ("30 2 * * *", "2027-10-31 01:10", ["11-01 01:30"]),
        ("30 * * * *", "2027-10-30 23:40", ["10-31 00:30", "10-31 01:30", "10-31 02:30"]),
        ("@daily", "2027-10-30 12:00", ["10-30 22:00", "10-31 23:00"]),
    ],
)
def test_daylight_saving_neither_skips_a_time_nor_repeats_one(line, after, expected):
    at = datetime.fromisoformat(after).replace(tzinfo=UTC)
    assert [f"{(at := schedules.next_time(line, 'Europe/Berlin', at)):%m-%d %H:%M}" for _ in expected] == expected


@pytest.mark.parametrize("line", ["R R * * *", "r(0-29) 3 * * fri"])
def test_a_random_time_is_drawn_once(line):
    pages.Pattern.read({"command": ["true"], "schedule": line})
    assert len({schedules.next_time(line, "UTC", datetime(2030, 1, 1, tzinfo=UTC)) for _ in range(20)}) == 1


@pytest.mark.parametrize(
    "fields",
    [{"time_zone": zone} for zone in ("Berlin", "Europe", "../etc/passwd", "/etc/localtime", "a\0", "zone.tab")]
    + [{"schedule": "0 0 30 2 *"}, {"schedule": "* * * * * *"}, {"paths": ["src"]}],
)
def test_a_bad_trigger_names_its_field(fields):
    with pytest.raises(Invalid, match=next(iter(fields))):
        pages.Pattern.read({"command": ["true"], **fields})


@pytest.mark.parametrize(
    ("typed", "zone"), [("europe/berlin", "Europe/Berlin"), ("utc", "UTC"), (" America/New York", "America/New_York")]
)
def test_a_time_zone_may_be_typed_in_any_case(typed, zone):
    assert pages.Pattern.read({"command": ["true"], "schedule": "@daily", "time_zone": typed}).time_zone == zone


def test_a_schedule_runs_once_after_downtime_a_crash_or_a_rebuild(repo, server):
    def look(days):
        schedules._looked.clear()
        with mock.patch("runs.schedules.timezone", now=lambda: start + timedelta(days=days)):
            schedules.start_due(server.project)

    start = timezone.now()
    hour = (start.hour + 12) % 24
    repo.pattern("nightly", command=["true"], schedule=f"0,1 {hour} * * *")
    server.sync()
    look(0)
    assert runs(server) == []
    look(5), look(5)  # the request is still in the outbox
    assert Outgoing.objects.filter(key__startswith="schedule/").count() == 1
    assert [(run.asker, run.refusal) for run in runs(server)] == [("ocx", "")]
    server.carry_out()
    server.lose_database()
    look(5), look(3)
    assert len(runs(server)) == 1
    look(6), server.sync(), look(7)
    assert len(runs(server)) == 2  # the second has not ended
    server.carry_out()
    look(7)
    assert len(runs(server)) == 3
    assert "by its schedule" in " ".join(server.browser("dev").get(runs(server)[0].get_absolute_url()).text.split())


def test_a_clock_that_was_once_far_ahead_does_not_silence_a_schedule(repo, server):
    repo.pattern("often", command=["true"], schedule="* * * * *")
    server.sync()
    for ahead in (timedelta(days=30), timedelta(minutes=1)):
        schedules._looked.clear()
        with mock.patch("runs.schedules.timezone", now=mock.Mock(return_value=timezone.now() + ahead)):
            schedules.start_due(server.project)
        server.carry_out()
    assert len(runs(server)) == 2


def test_the_form_takes_a_schedule_and_the_page_shows_its_next_time(repo, server):
    repo.pattern("nightly", command=["true"])
    server.sync()
    browser, pattern = server.browser("admin"), Pattern.objects.get()
    url = f"/admin/patterns/pattern/{pattern.pk}/change/"
    typed = {"schedule": "15 4 1,15 * *", "time_zone": "Asia/Tokyo", "on_tags": "v*"}
    assert browser.post(url, as_shown(browser, url) | typed).status_code == 302
    assert Pattern.objects.get().settings == {"command": ["true"], **typed, "on_tags": ["v*"]}
    assert "at 04:15, Asia/Tokyo" in " ".join(browser.get(pattern.get_absolute_url()).text.split())


def test_path_filters_look_at_all_that_changed_since_the_last_run(repo, server):
    repo.pattern("test", command=["true"], on=["*"], paths=["src"], paths_ignore=["*.md"], cancel_superseded="never")
    tree = {"README.md": "0", "src/a.py": "0", "src/b.py": "b"}

    def starts(changes, *more, base=tree, **where):
        for each in (changes, *more):
            base.update(each)
            tip = repo.commit({path: text for path, text in base.items() if text}, **where)
        return (tip, None) in asked(server)

    assert starts({"README.md": "1"})  # there is no run to compare with
    server.carry_out()
    assert not starts({"README.md": "2", "src/notes.md": "1", "srcs/c.py": "1"})
    assert starts({"src/a.py": "1"}, {"README.md": "3"})
    server.carry_out(outcome="lost")
    assert starts({"README.md": "4"})  # the change has no verdict yet
    assert not starts({"README.md": "5"})
    assert starts({"src/b.py": None, "b.py": "b"}, renames={"b.py": "src/b.py"})
    assert starts({}, modes={"src/a.py": "x"})
    assert starts({})
    side = dict(tree)
    assert not starts({"README.md": "6"}, base=side, branch="side")
    assert starts({"src/a.py": "2"})
    assert not starts({"README.md": "7"}, base=side, branch="side", parent="side")
    assert starts({"src/d.py": "1"}, base=side, branch="side", parent="side")
    assert starts({"src/d.py": "1"}, merged=[checkins.tip(repo.repository, "side")])


def test_a_newer_check_in_stops_only_what_its_branch_started(repo, server, settings, client):
    settings.EMAIL_HOST = "localhost"
    repo.sql("UPDATE user SET info = 'dev@example.org' WHERE login = 'dev'")
    repo.pattern("test", command=["true"], on=["*"], on_tags=["v*"])
    old = repo.commit({"a": "1"}, branch="fix")
    lease_id = server.begin()
    repo.tag(old, "v1")
    repo.ask(pattern="test", checkout=old)
    repo.commit({"a": "2"}, branch="other")
    repo.commit({"a": "3"})
    server.sync()
    middle = repo.commit({"a": "4"}, branch="fix", parent="fix")
    server.sync()
    new = repo.commit({"a": "5"}, branch="fix", parent="fix")
    repo.commit({"a": "6"})
    stopped = {run.cause: run for run in runs(server) if run.stop}
    assert list(stopped) == [old, middle]
    assert new[:10] in stopped[middle].ended["note"]
    note = server.node.call("start", lease_id).json()["stop"]
    assert middle[:10] in note
    server.node.finish(lease_id, outcome="stopped", note=note)
    assert not Notification.objects.exists()
    assert 'id="needed-' not in server.browser("dev").get("/").text
    assert ">no run<" in client.get(badges.url("demo", "test") + "&branch=fix").text
    assert "sym-test-stopped" not in checkins.tags(repo.repository, old)
    before = mirror()
    server.lose_database()
    assert mirror() == before


@pytest.mark.parametrize(
    ("fields", "branch", "is_stopped"),
    [
        ({"secrets": ["KEY"]}, "fix", False),
        ({"apis": {"URL": {"url": "https://api.test"}}}, "fix", False),
        ({"cancel_superseded": "never"}, "fix", False),
        ({"cancel_superseded": "always", "secrets": ["KEY"]}, "trunk", True),
    ],
)
def test_the_pattern_says_what_is_superseded(repo, server, fields, branch, is_stopped):
    repo.pattern("test", command=["true"], on=["*"], **fields)
    repo.commit({"a": "1"}, branch=branch)
    server.sync()
    repo.commit({"a": "2"}, branch=branch, parent=branch)
    assert [run.is_superseded for run in runs(server)] == [is_stopped, False]


def test_a_fork_and_a_persons_stop_supersede_nothing(repo, server):
    repo.pattern("test", command=["true"], on=["*"], cancel_superseded="always")
    root = checkins.resolve(repo.repository)
    repo.commit({"a": "1"})
    server.sync()
    other = repo.commit({"a": "2"}, branch=root, parent=root)
    first, _ = runs(server)
    assert not first.stop
    repo.tell("stop", first.hash, superseded_by=other)
    assert server.run(first.hash).ended["note"].startswith("Stopped by dev")
