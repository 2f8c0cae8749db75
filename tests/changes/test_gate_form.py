"""A branch's gate, as an admin sets it in the dashboard."""

import pytest

from changes.models import BranchRule
from core.mirror import pages
from tests.support import as_read
from tests.support.server import as_shown

TOP = "/projects/demo"


@pytest.fixture
def admin(server):
    server.repo.pattern("test", command=["true"])
    server.sync()
    return server.browser("admin")


def test_a_gate_is_made_edited_and_removed(server, admin):
    assert "trunk, has no gate" in admin.get(f"{TOP}/gates/").text
    typed = as_shown(admin, f"{TOP}/new-gate/") | {"checks": "Test", "approvals": "1"}
    assert "trunk Checks: test. Approvals: 1." in as_read(admin.post(f"{TOP}/new-gate/", typed, follow=True).text)
    assert "defined already" in admin.post(f"{TOP}/new-gate/", typed).text
    url = f"{TOP}/edit-gate/trunk/"
    admin.post(url, as_shown(admin, url) | {"approvals": "2"})
    assert BranchRule.of(server.project, "trunk").settings == {"checks": ["test"], "approvals": 2}
    assert server.browser("dev").post(url, as_shown(admin, url) | {"approvals": "0"}).status_code == 403
    admin.post(f"{TOP}/remove-gate/trunk/", {"base": as_shown(admin, url)["base"]})
    assert not BranchRule.of(server.project, "trunk")


@pytest.mark.parametrize("writer", ["admin", "dev"])
def test_a_new_gate_keeps_the_branchs_description(server, admin, writer):
    server.repo.wiki("branch/trunk", "What we ship.", writer)
    server.sync()
    assert admin.post(f"{TOP}/new-gate/", {"name": "trunk", "approvals": "1", "prose": "Ask Ann."}).status_code == 302
    assert pages.active(server.project, "branch/trunk").text.startswith("What we ship.\n\nAsk Ann.\n\n```")
    assert BranchRule.of(server.project, "trunk").settings == {"approvals": 1}


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"name": "main", "approvals": "1"}, "The main branch is trunk"),
        ({"name": "trunk"}, "It needs no check and no approval"),
        ({"name": "trunk", "checks": "tset"}, "Did you mean"),
    ],
)
def test_a_gate_that_would_guard_nothing_is_not_saved_without_a_word(admin, typed, cause):
    assert cause in admin.post(f"{TOP}/new-gate/", typed).text
    assert not BranchRule.objects.exists()
