import hashlib
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocxlib.fossil import artifacts as a
from ocxlib.fossil.cards import NotAnArtifact

text = st.text(max_size=40)
word = st.text(min_size=1, max_size=20)
name = st.binary(min_size=32, max_size=32).map(bytes.hex)
date = st.datetimes(timezones=st.just(UTC)).map(lambda when: when.replace(microsecond=when.microsecond // 1000 * 1000))
tags = st.lists(st.builds(a.Tag, st.sampled_from("+-*"), word, name, text), min_size=1, max_size=1).map(tuple)
files = st.lists(st.builds(a.File, word, name, st.sampled_from(["", "x", "l"]))).map(sorted).map(tuple)
common = {"date": date, "user": word}
any_artifact = st.one_of(
    st.builds(a.ForumPost, **common, text=text, title=word),
    st.builds(a.ForumPost, **common, text=text, root=name, parent=name, previous=name),
    st.builds(a.TicketChange, **common, ticket=name, fields=st.dictionaries(word, text, min_size=1)),
    st.builds(a.WikiPage, **common, name=word, text=text, previous=name),
    st.builds(a.Technote, **common, id=name, shown_at=date, comment=text, text=text),
    st.builds(a.Attachment, **common, filename=word, target=word, content=name, comment=text),
    st.builds(a.Control, **common, tags=tags),
    st.builds(a.Checkin, **common, comment=word, files=files, parents=st.tuples(name, name), tags=tags),
)


def sealed(body):
    return body + b"Z " + hashlib.md5(body).hexdigest().encode() + b"\n"


@given(any_artifact)
def test_what_is_built_parses_to_the_same(artifact):
    assert a.parse(artifact.encode()) == artifact


@given(any_artifact, st.data(), st.binary(max_size=6))
def test_damage_under_a_good_checksum_never_crashes(artifact, data, junk):
    body = artifact.encode()[:-35]
    at = data.draw(st.integers(0, len(body) - 1))
    with suppress(NotAnArtifact):
        assert isinstance(a.parse(sealed(body[:at] + junk + body[at + 1 :])), a.Artifact | a.Cluster)


@given(any_artifact, st.binary(min_size=1))
def test_extra_bytes_make_a_plain_file(artifact, extra):
    with pytest.raises(NotAnArtifact):
        a.parse(artifact.encode() + extra)


POST = b"D 2026-01-31T12:00:00.123\nH Hi\nU dev\nW 3\n\xc3\xa9!\n"
SIGNED = b"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA1\n\n%s-----BEGIN PGP SIGNATURE-----\n\nx\n-----END PGP SIGNATURE-----\n"  # noqa: E501
ODD = {
    "plain": sealed(POST),
    "no fraction": sealed(POST.replace(b".123", b"")),
    "long fraction": sealed(POST.replace(b".123", b".123456789")),
    "zulu": sealed(POST.replace(b".123", b"Z")),
    "crlf": sealed(POST.replace(b"Hi\n", b"Hi\r\n").replace(b"dev\n", b"dev\r\n")),
    "nul": sealed(POST.replace(b"!", b"\0")),
    "signed": SIGNED % sealed(POST),
    "no checksum": POST,
    "out of order": sealed(b"U dev\n" + POST.replace(b"U dev\n", b"")),
    "length in characters": sealed(POST.replace(b"W 3", b"W 2")),
    "no title": sealed(POST.replace(b"H Hi\n", b"")),
    "short hash": sealed(POST.replace(b"H Hi\n", b"I abcdef\n")),
}


def test_agrees_with_fossil_on_odd_artifacts(each_fossil, repo):
    verdicts = {}
    for label, content in ODD.items():
        (blob,) = repo.repository.blobs([repo.push("dev", content)])
        try:
            post = a.parse(content)
        except NotAnArtifact:
            verdicts[label] = (blob.indexed, False)
        else:
            assert post.user == "dev"
            assert post.title == "Hi"
            assert post.date.date() == datetime(2026, 1, 31, tzinfo=UTC).date()
            verdicts[label] = (blob.indexed, True)
    assert {label for label, (theirs, ours) in verdicts.items() if theirs != ours} == set()
    assert sum(ours for _, ours in verdicts.values()) == 7


def test_fossil_indexes_every_kind_that_is_built(each_fossil, repo):
    now = {"date": a.next_date(), "user": "dev"}
    checkin = repo.commit({"a file": "x"})
    built = {
        repo.post("Hello \\ there"): "f",
        repo.ticket(title="A\tticket")[1]: "t",
        repo.wiki("A page", "text"): "w",
        checkin: "ci",
        repo.push("dev", a.Technote(**now, id="ab" * 20, shown_at=now["date"], comment="Note", text="x")): "e",
        repo.push("dev", a.Attachment(**now, filename="f", target="A page", content=repo.push("dev", b"f"))): "w",
        repo.push("dev", a.Control(**now, tags=(a.Tag("+", "sym-v1", checkin),))): "g",
    }
    indexed = dict(repo.repository.query("SELECT uuid, type FROM event JOIN blob ON rid = objid"))
    assert built.items() <= indexed.items()
