"""The verdicts. Each returns what is wrong, in words, and trusts nothing that OCX says of itself."""

import re
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

PARTS = 20
"""The files of a release, each of which holds its version."""
_DYING_SECONDS = 1
_ANSWERS = {"run": {"ended"}, "stage": {"staged", "declined"}, "merge": {"merged", "held"}}
_ANSWERS |= dict.fromkeys(("accept", "rollback"), frozenset({"served", "declined"}))
# The rest follow from Fossil. A table that is new is compared until it is named here.
_LOOKED_AT_AGAIN = ("changes_change", "due")  # a rebuild has each open change looked at once more
_NOT_MIRRORED = {"mirror_outgoing", "care_notice"}


def replies(said):
    """Each request's kind, and what OCX wrote about it, in the order of receipt."""
    about = defaultdict(list)
    for each in said:
        if each.sender == "ocx" or each.sender.startswith("node-"):
            about[each.fields.get("request") or each.fields.get("run")].append(each)
    return {each.hash: (each.fields["kind"], about[each.hash]) for each in said if each.fields.get("kind") in _ANSWERS}


def answers(said, sent):
    requests = replies(said)
    wrong = [f"Request {name} is not in Fossil." for name in sent if name not in requests]
    for name, (kind, posts) in requests.items():
        kinds = [each.fields["kind"] for each in posts]
        rest = kinds[1:] if kind == "run" and kinds[:1] == ["started"] else kinds
        if len(rest) != 1 or rest[0] not in _ANSWERS[kind]:
            wrong.append(f"The {kind} {name} got {kinds}.")
    return wrong


def launches(said, marks):
    """`marks` are the files that programs made, as NODE/RUN.launched.RANDOM and NODE/RUN.finished.RANDOM."""
    nodes, requests, wrong = defaultdict(list), replies(said), []
    for node, run, what in (re.split(r"[/.]", mark)[:3] for mark in marks):
        nodes[run, what].append(f"node-{node}")
    for run in {run for run, _ in nodes} | requests.keys():
        posts = requests.get(run, ("", []))[1]
        launched, starters = nodes[run, "launched"], [each.sender for each in posts if each.fields["kind"] == "started"]
        if len(launched) > 1 or launched not in ([], starters):
            wrong.append(f"Run {run} was launched by {launched}, and `started` came from {starters}.")
        has_program = not any("jobs" in each.fields for each in posts if each.fields["kind"] == "started")
        if has_program and _succeeded(posts) and not nodes[run, "finished"]:
            wrong.append(f"Run {run} succeeded, and its program never finished.")
    return wrong


def _succeeded(posts):
    return any(each.fields.get("outcome") == "succeeded" for each in posts)


def pipelines(said, jobs):
    """Each pipeline has so many `jobs`."""
    requests, asked, wrong = replies(said), defaultdict(list), []
    for each in said:
        if each.fields.get("kind") == "run" and "job" in each.fields:
            asked[each.fields["cause"]].append(each)
    for run in (each.hash for each in said if each.fields.get("pattern") == "pipeline" and "job" not in each.fields):
        names = [each.fields["job"] for each in asked[run]]
        if len(names) != len(set(names)):
            wrong.append(f"Pipeline {run} asked for {names}.")
        if _succeeded(requests[run][1]) and sum(_succeeded(requests[each.hash][1]) for each in asked[run]) != jobs:
            wrong.append(f"Pipeline {run} succeeded, and not each of its jobs did.")
    return wrong


def migrations(said, app, marks):
    """`marks` are the files in the app's data, as RELEASE.launched.RANDOM and RELEASE.finished.RANDOM."""
    made, requests, wrong = Counter(tuple(mark.split(".")[:2]) for mark in marks), replies(said), []
    accepts = defaultdict(list)
    for each in said:
        if (each.fields.get("kind"), each.fields.get("app")) == ("accept", app):
            accepts[each.fields["release"]].append([post.fields["kind"] for post in requests[each.hash][1]])
    for release in accepts.keys() | {release for release, _ in made}:
        launched, finished = made[release, "launched"], made[release, "finished"]
        if launched > len(accepts[release]) or finished < accepts[release].count(["served"]):
            wrong.append(f"Release {release} began {launched} and ended {finished} migrations, for {accepts[release]}.")
    return wrong


def failed_visits(visits, kills):
    """`visits` are one visitor's, as (began, ended, status). `kills` are when a process that serves the app was killed.

    A kill excuses failures until the app has answered again.
    """
    wrong, ahead, killed = [], sorted(kills), None
    for began, ended, status in visits:
        while ahead and ahead[0] <= ended:
            killed = ahead.pop(0)
        if status != 200 and killed is None:
            wrong.append(f"A visit {began - visits[0][0]:.0f} s after the first got {status or 'no answer'}.")
        elif status == 200 and killed is not None and began > killed + _DYING_SECONDS:
            killed = None
    return wrong


def releases(said, versions, seen):
    """`seen` are one visitor's answers in order, from after the first accept until after the last. 0 is none."""
    served = [versions[each.fields["release"]] for each in said if each.fields.get("kind") == "served"]
    wrong, ahead = [], served
    for status, text in seen:
        parts = text.split()
        if (status == 200 and parts != parts[:1] * PARTS) or (status == 200 and not parts):
            wrong.append(f"The app showed no whole release: {text[:200]!r}.")
        elif status == 200 and parts[0] not in ahead:
            wrong.append(f"The app showed version {parts[0]} out of turn. Fossil has {served}.")
        elif status == 200:
            ahead = ahead[ahead.index(parts[0]) :]
        elif 0 < status < 500:
            wrong.append(f"The app answered {status}: {text[:200]!r}.")
    if seen[-1] != (200, " ".join(served[-1:] * PARTS)):
        wrong.append(f"At the end the app answered {seen[-1]}, and not version {served[-1]}.")
    return list(dict.fromkeys(wrong))


def merges(repo, merged):
    """`merged` are the branches whose merge was reported as made. Each added a file of its own name."""
    leaves = repo.repository.query(
        """SELECT uuid FROM leaf JOIN blob USING (rid) JOIN tagxref USING (rid) JOIN tag USING (tagid)
           WHERE tagname = 'branch' AND value = 'trunk' AND tagtype > 0"""
    )
    if len(leaves) != 1:
        return [f"Trunk has {len(leaves)} leaves."]
    files = repo.tree(leaves[0][0])
    posted = [each.fields["branch"] for each in repo.said() if each.fields.get("kind") == "merged"]
    wrong = [f"{name} was reported as merged, and trunk lacks it." for name in {*merged, *posted} - files.keys()]
    wrong += [
        f"{name} is in trunk, and has {posted.count(name)} reports of its merge."
        for name in files
        if name.startswith("change") and posted.count(name) != 1
    ]
    return wrong if merged else ["No merge was made."]


def processes(found, allowed=lambda words: False):
    lines = [(each.info["pid"], each.info["cmdline"]) for each in found]
    return [f"Process {pid} is left: {' '.join(words)[:200]}" for pid, words in lines if words and not allowed(words)]


def files(scratch, folders):
    """Workspaces, a node's records of runs, and drafts."""
    left = [path for path in scratch.glob("*/*") if re.fullmatch(r"[0-9a-f]{32}.*|app-.*|.*-draft-.*", path.name)]
    for folder in folders:
        left += folder.glob("nodes/*/runs/*")
        left += [path for path in folder.rglob("*") if re.fullmatch(r"tmp.*|.*\.draft.*|\..*[0-9a-f]{8}.*", path.name)]
    return [f"{path} is left." for path in sorted(set(left))]


def mirror(database):
    """Each table that follows from Fossil, with hashes and numbers in place of the rows' own keys."""
    with closing(sqlite3.connect(database, timeout=30)) as db:
        db.row_factory = sqlite3.Row
        names = {"artifact_id": dict(map(tuple, db.execute("SELECT id, hash FROM mirror_artifact")))}
        names["receipt_id"] = dict(map(tuple, db.execute("SELECT id, number FROM mirror_receipt")))
        sql = "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE c.name = 'project_id'"
        return {
            table: Counter(
                tuple(
                    (key, names[key][value] if key in names else value)
                    for key, value in dict(row).items()
                    if key != "id" and (table, key) != _LOOKED_AT_AGAIN
                )
                for row in db.execute(f"SELECT * FROM {table}")
            )
            for table in {name for (name,) in db.execute(sql)} - _NOT_MIRRORED
        }


def rebuilt(live, again):
    return [
        f"{table} has {len(rows)} rows only when {when}, such as {str(dict(next(iter(rows))))[:1500]}"
        for table in sorted(live)
        for when, rows in (("live", live[table] - again[table]), ("rebuilt", again[table] - live[table]))
        if rows
    ]
