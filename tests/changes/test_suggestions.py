import json

import pytest

from changes import services
from changes.comments import threads
from changes.suggestions import replaced
from ocxlib.errors import OcxError
from tests.support.changes import BASE, agents_change, gate, now, proposed


@pytest.mark.usefixtures("is_rebuilt_the_same")
def test_a_comment_follows_its_line_and_a_suggestion_is_applied(repo, server, as_):
    change, tip = proposed(repo, as_, new="one\r\ntwo\r\n")
    comments = [{"file": "new", "line": 1, "text": "Hm"}, {"file": "new", "line": 2, "text": "```suggestion\n2\n```"}]
    server.api("dev2").call("review", branch="work", checkin=tip, verdict="changes", comments=json.dumps(comments))
    repo.commit(BASE | {"new": "zero\r\nuno\r\ntwo\r\n"}, branch="work", parent="work")
    first, second = threads(now(server))
    assert (first.line, first.code, second.line) == (None, "one", 3)
    made = services.apply_suggestion(as_("dev"), change, second.comment.key)
    assert repo.tree(made)["new"][1] == b"zero\r\nuno\r\n2\r\n"
    server.api("dev").call("reply_to_comment", branch="work", comment=first.comment.key, text="Done", resolve=True)
    read = server.api("member").call("read_change", branch="work")["comments"]
    assert [(each["resolved"], len(each["replies"])) for each in read] == [(True, 1), (True, 0)]


@pytest.mark.parametrize(
    ("content", "line", "suggestion", "becomes"),
    [
        (b"a\nb\nc\n", 2, "x\ny\n", b"a\nx\ny\nc\n"),
        (b"a\r\nb\r\n", 1, "x\ny", b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb", 2, "x\r\ny\r\n", b"a\r\nx\r\ny"),
        (b"a\nb\n", 1, "", b"b\n"),
        (b"a\nb\n", 1, "\n", b"\nb\n"),
        (b"\xef\xbb\xbfa\nb\n", 1, "\u00e9", b"\xef\xbb\xbf\xc3\xa9\nb\n"),
        (b"caf\xe9\nb\n", 2, "x", b"caf\xe9\nx\n"),
    ],
)
def test_the_rest_of_the_file_keeps_its_bytes(content, line, suggestion, becomes):
    assert replaced(content, line, suggestion) == becomes


@pytest.mark.usefixtures("is_rebuilt_the_same")
def test_a_suggestion_that_would_spoil_the_file_is_refused(repo, server, as_):
    files = {"latin": b"caf\xe9\n", "wide": "a\n", "new": "one\n"}
    change, tip = proposed(repo, as_, **files)
    comments = [{"file": name, "line": 1, "suggestion": "th\u00e9"} for name in files]
    services.review(as_("dev2"), change, tip, "changes", "", comments)
    tip = repo.commit(BASE | files | {"wide": "a\n\0", "new": "uno\n"}, branch="work", parent="work")
    for comment, why in zip(change.comments.all(), ("not in UTF-8", "no plain text", "has changed since"), strict=True):
        with pytest.raises(OcxError, match=why):
            services.apply_suggestion(as_("dev"), change, comment.key)
    assert repo.tip("work") == tip


@pytest.mark.usefixtures("is_rebuilt_the_same")
def test_a_reviewer_cannot_approve_their_own_words_into_a_persons_change(repo, server, as_, begin):
    gate(repo, approvals=1)
    persons, agents = proposed(repo, as_)[0], agents_change(server, begin).change
    for change in (persons, agents):
        comments = [{"file": "new", "line": 1, "suggestion": "mine"}]
        services.review(as_("dev2"), change, repo.tip(change.branch), "comment", "", comments)
    with pytest.raises(OcxError, match="Leave it to dev"):
        services.apply_suggestion(as_("dev2"), persons, persons.comments.get().key)
    for login, change in (("dev", persons), ("dev2", agents)):
        made = services.apply_suggestion(as_(login), change, change.comments.get().key)
        services.review(as_("dev2"), change, made, "approve")
        assert now(server, change.branch).approvers == ["dev2"]
