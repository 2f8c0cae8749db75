"""The page `branch/NAME`."""

import pytest

from changes import services, unreviewed
from changes.models import BranchRule
from ocxlib.errors import OcxError
from tests.support import block
from tests.support.changes import BASE, proposed
from tests.support.server import as_shown

pytestmark = pytest.mark.usefixtures("is_rebuilt_the_same")


def test_a_broken_gate_holds_every_merge(repo, server, as_):
    _, tip = proposed(repo, as_)
    typed = '{"kind": "branch", "approvals": 1}'
    for text in (block("branch", aprovals=1), f"```json\n{typed}\n```", typed, block("pattern", command=["true"])):
        repo.wiki("branch/trunk", text)
        with pytest.raises(OcxError, match="is broken"):
            services.merge(as_("dev"), "work", tip)


def test_the_closest_page_is_the_gate(repo, server, as_):
    repo.commit(BASE, branch="release-1")
    repo.wiki("branch/*", block("branch", approvals=3))
    repo.wiki("branch/Release-*", block("branch", checks=["lint"]))
    repo.wiki("branch/release-1", "Only a description.")
    tip = repo.commit(BASE | {"new": "n"}, branch="work", parent="release-1")
    with pytest.raises(OcxError, match="There is no pattern lint"):
        services.merge(as_("dev"), "work", tip)
    repo.wiki("branch/release-1", block("branch"))
    assert services.merge(as_("dev"), "work", tip).result == repo.tip("release-1")
    assert not unreviewed.everywhere(server.project).filter(branch="release-1")


def test_the_admin_form_writes_the_page(repo, server):
    admin, form = server.browser("admin"), {"project": "demo", "name": "release/*", "approvals": "2"}
    server.sync()
    assert "Did you mean" in admin.post("/admin/changes/branchrule/add/", form | {"checks": "tset"}).text
    assert admin.post("/admin/changes/branchrule/add/", form | {"checks": "Test"}).status_code == 302
    rule = BranchRule.of(server.project, "release/1")
    assert rule.settings == {"checks": ["test"], "approvals": 2}
    assert "test, approvals: 2" in admin.get("/admin/changes/branchrule/").text
    url = f"/admin/changes/branchrule/{rule.pk}/"
    emptied = as_shown(admin, f"{url}change/") | {"checks": "", "approvals": "0"}
    question = admin.post(f"{url}change/", emptied).context["form"].question
    assert "needs no check and no approval" in question.sentences[0]
    assert admin.post(f"{url}change/", emptied | {"confirmed": question.answer}).status_code == 302
    assert BranchRule.objects.get().settings.get("approvals", 0) == 0
    admin.post(f"{url}delete/", as_shown(admin, f"{url}delete/"))
    assert not BranchRule.objects.exists()
