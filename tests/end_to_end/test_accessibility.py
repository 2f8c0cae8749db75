"""Every page of the dashboard, with real data: axe-core's rules, the keyboard, and a phone's width."""

import json
from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import urlsplit

import pyotp
import pytest
from axe_playwright_python.sync_playwright import Axe
from django.urls import resolve, reverse
from playwright.sync_api import expect

from core.mirror.models import Project
from core.tools import restricted_text
from tests.core.tools.test_rights import routes
from tests.support import block, wait_for
from tests.support.browser import shown
from tests.support.dashboard import Dashboard, new_context, sign_in
from tests.support.repo import Repo, password
from tests.support.stack import UNTIL_RELEASED
from tests.support.world import a_change, populate

# An address, and after " > " each button to press there. The fixture `ids` fills in the braces.
PAGES = """
/
/sign-in/
/settings/
/settings/notifications/
/settings/password/
/settings/second-factor/
/settings/second-factor/off/
/settings/link/
/settings/terminal/{digest}/
/people/
/people/invite/
/people/{person}/
/people/{person}/link/
/people/{person}/link/ > Make a link
/people/{person}/second-factor/off/
/people/{person}/remove/
/invitation/{invitation}/
/new-project/
/imports/
/tools/
/projects/second/
/projects/second/set-up-pipeline/
/projects/demo/git/
/projects/demo/git/settings/
/projects/demo/usage/
/projects/demo/needs-you/
/projects/demo/webhooks/
/projects/demo/checkins/{checkin}/
/projects/demo/tools/
/projects/demo/tools/create/
/projects/demo/tools/status/?run={failed}
/projects/demo/runs/
/projects/demo/runs/{failed}/
/projects/demo/runs/{running}/
/projects/demo/runs/{attempt}/
/projects/demo/runs/{pipeline}/
/projects/demo/runs/{job}/
/projects/demo/runs/{taken}/work/
/projects/demo/runs/{failed}/texts/{text}/
/projects/demo/diff/?new={checkin}
/projects/demo/patterns/
/projects/demo/patterns/claude/
/projects/demo/new-pattern/
/projects/demo/new-pattern/ > Save
/projects/demo/edit-pattern/claude/
/projects/demo/remove-pattern/test/
/projects/demo/secrets/
/projects/demo/secrets/ > Remove ANTHROPIC_API_KEY of claude
/projects/demo/nodes/
/projects/demo/new-node/
/projects/demo/edit-node/builder/
/projects/demo/edit-node/builder/ > Replace its token > Replace
/projects/demo/remove-node/builder/
/projects/demo/changes/
/projects/demo/changes/{branch}/
/projects/demo/change/{change}/
/projects/demo/change/new/?branch=unproposed
/projects/demo/gates/
/projects/demo/new-gate/
/projects/demo/edit-gate/trunk/
/projects/demo/remove-gate/trunk/
/projects/demo/apps/
/projects/demo/new-app/
/projects/demo/apps/site/
/projects/demo/apps/site/settings/
/projects/demo/apps/site/history/
/projects/demo/apps/site/delete/
/projects/demo/apps/site/reject/?release={next}
/projects/demo/apps/site/rollback/?release={earlier}
/projects/demo/apps/site/releases/{earlier}/
/projects/demo/apps/site/releases/{next}/log/
/projects/demo/apps/shop/settings/
/projects/demo/apps/shop/requests/{declined}/
/projects/demo/tasks/
/projects/demo/tasks/mend/
/projects/demo/new-task/
/projects/demo/edit-task/mend/
/projects/demo/remove-task/mend/
/projects/demo/comparisons/{comparison}/
/projects/demo/comparison-sets/mend/
/projects/demo/knowledge/
/projects/demo/search/?q=notes
/projects/demo/sources/{page}/?q=notes&line=1
/projects/demo/packs/notes/
/projects/demo/upload-pack/
/projects/demo/upload-pack/notes/
/projects/demo/new-pack/
/projects/demo/edit-pack/notes/
/projects/demo/answers/{answer}/
/projects/demo/memory/
/projects/demo/memory/?destroy={item}
""".strip().splitlines()

# These answer a GET with data, a file, a part of a page or a redirect, or with a page that is not OCX's to design.
NO_PAGE = """
healthz manual metrics mcp badge pipeline-schema attempts comparison-attempts git-serve run-file run-log run-log-part
job-step job-artifacts job-artifact change-follow app-enter tools-in-fossil
sign-in-provider-done sign-in-fossil sign-out-fossil
""".split()  # noqa: SIM905

# These need a second factor or a provider, which is named here and never reached.
OWN_PAGES = ["own-fossil-password", "own-recovery-codes", "own-provider", "own-provider-off"]
ENV = {"OCX_OIDC_ISSUER": "https://provider.invalid", "OCX_OIDC_CLIENT_ID": "ocx", "OCX_OIDC_CLIENT_SECRET": "none"}

JOBS = """
jobs:
  lint: {steps: [echo clean]}
  test: {steps: [echo prepared, cp junit.xml report.xml; false], reports: report.xml}
  deploy: {needs: [lint, test], steps: [echo never]}
"""
REPORT = """<testsuite name="s"><testcase classname="shop" name="test_total">
<failure message="3 != 4">Traceback</failure></testcase></testsuite>"""
CODE = '# Adds up.\ndef total(prices):\n    return sum(prices) + 1, "' + "a long line " * 20 + '"\n'

RUN_AXE = """async (options) => (await axe.run(options)).violations.flatMap(
  (rule) => rule.nodes.map((node) => `${rule.id}: ${node.html.slice(0, 150)} ${node.failureSummary}`))"""
# The rules whose outcome the colours or the width can change.
BY_LOOKS = ["color-contrast", "link-in-text-block", "scrollable-region-focusable", "button-name", "link-name", "label"]

# Notes each control that a person can see, and then which of them get the focus, and visibly so.
WATCH_FOCUS = """(withHeader) => {
  const scope = document.querySelector(":popover-open") ?? document.querySelector(withHeader ? "body" : "main");
  if (scope.matches("main")) document.querySelector(".skip").click();
  const controls = scope.querySelectorAll("a[href], button, input, select, textarea, summary, [role=button]");
  const isShown = (each) => !each.disabled && !each.ariaHidden && each.checkVisibility({ visibilityProperty: true });
  const isOtherChoice = (each) => each.type === "radio" && !each.checked;  // the arrow keys reach those
  const isLineNumber = (each) => each.matches(".line > a");  // the field Go to line stands for those
  const left = new Set([...controls].filter((each) => isShown(each) && !isOtherChoice(each) && !isLineNumber(each)));
  document.addEventListener("focusin", ({ target }) => {
    const isMarked = [target, target.parentElement].some((each) => getComputedStyle(each).outlineStyle !== "none");
    if (isMarked) left.delete(target);
  });
  window.unreached = () => [...left].filter((each) => each.isConnected).map((each) => each.outerHTML.slice(0, 150));
}"""


def test_every_page_is_listed(server):
    """A route that refuses a GET is a button's."""
    parts = defaultdict(int, digest="0" * 64)
    admin, listed = server.browser("admin"), {*NO_PAGE, *OWN_PAGES, "sign-in-code"}
    listed |= {resolve(urlsplit(each.split(" > ")[0].format_map(parts)).path).url_name for each in PAGES}
    unlisted = [
        name
        for name, parameters in routes()
        if name not in listed
        and not name.startswith(("admin:", "api", "node-api"))
        and admin.get(
            reverse(name, kwargs={each: "demo" if each == "project" else 1 for each in parameters})
        ).status_code
        != 405
    ]
    assert unlisted == []


@pytest.fixture(scope="module")
def ids(_shared):
    with Dashboard(_shared) as admin:
        world = populate(_shared.repo)
        return (
            {"checkin": world.checkin, "page": world.page}
            | _releases(admin)
            | _runs(_shared, admin)
            | _set_up(_shared, admin)
        )


def _releases(admin):
    repo = admin.repo
    earlier = admin.ship("site", {"index.html": "One"})
    admin.ship("site", {"index.html": "Two"})
    repo.app("shop", serve="service", command=["true"], build_command="echo No shop; false", secrets=["KEY"])
    declined = admin.answer(repo.stage("shop")).fields["request"]
    return {
        "earlier": earlier,
        "next": admin.stage("site", {"index.html": "Three", "a.py": CODE}),
        "declined": declined,
    }


def _runs(stack, admin):
    repo, found = stack.repo, {}
    repo.pattern("jobs", pipeline="jobs.yml")
    checkin = repo.commit({"jobs.yml": JOBS, "junit.xml": REPORT, "a.py": CODE * 2}, branch="unproposed")
    found["pipeline"] = repo.ask(pattern="jobs", checkout=checkin)
    found["failed"] = repo.shell(r"printf '\033[31mred\033[0m \033[32mgreen\033[0m\n'; seq 100; false")
    result = json.dumps({"type": "result", "text": "Because of **the toll**.", "answer": "Because."})
    repo.pattern("wise", command=["echo", result], checkout=False)
    found["answer"] = repo.ask(pattern="wise", prompt="Why?")

    agents = {"first": "echo done >>a.py; touch done", "second": "seq 50; touch done", "third": "echo >other"}
    agents |= {"fourth": "false", "fifth": "true"}
    for name, script in agents.items():
        repo.pattern(name, command=["sh", "-c", script], user=f"agent-{name}")
    repo.pattern("is-done", command=["ls", "done"])
    repo.wiki("task/finish", "Finish it.\n\n" + block("task", check="is-done"))
    found["comparison"] = repo.post(block("compare", task="finish", patterns=list(agents)))
    wait_for(lambda: _count_verdicts(admin, found["comparison"]) == len(agents), "the verdicts")
    found["attempt"] = stack.query("SELECT hash FROM runs_run WHERE pattern = 'first'")[0][0]

    for name in ("pipeline", "failed", "answer"):
        stack.ended(found[name])
    found["job"] = stack.query("SELECT hash FROM runs_run WHERE job = 'test'")[0][0]
    found["text"] = repo.push(
        "dev", restricted_text.store(Project(name="demo"), found["failed"], "Words", sealed=False)[1]
    )
    found["taken"], found["running"] = repo.ask(pattern="person"), repo.shell(UNTIL_RELEASED)
    stack.await_output(found["running"])
    assert admin.post(f"/projects/demo/runs/{found['taken']}/take/").status_code == 302
    return found


def _count_verdicts(admin, comparison):
    response = admin.http.get(f"/projects/demo/comparisons/{comparison}/attempts.json")
    return response.is_success and sum(each["check"] != "pending" for each in response.json()["attempts"])


def _set_up(stack, admin):
    repo = stack.repo
    repo.wiki("branch/trunk", block("branch", checks=["test"], approvals=1))
    change = a_change(repo)
    admin.post("/projects/demo/install-pattern/", name="claude")
    admin.post(
        "/projects/demo/pattern-secret/", pattern="claude", name="ANTHROPIC_API_KEY", value="no real key", nodes="local"
    )
    admin.post("/projects/demo/new-node/", name="builder", labels="big")
    admin.post("/settings/", name="A laptop", days=90)
    item = admin.post("/projects/demo/tools/brain_ingest/", text="A marmot whistles", json="on").json()["id"]
    assert admin.post("/new-project/", name="Second", password="long enough").status_code == 302
    with Repo(stack.data / "projects/second.fossil", create=False) as second:
        second.commit({"Makefile": "test:\n\ttrue\n"}, sender="admin")
    stack.settle()
    link = shown(admin.post("/people/invite/", login="casey", role_demo="developer"), "link")
    ((person,),) = repo.repository.query("SELECT uid FROM user WHERE login = 'dev2'")
    found = {"person": person, "invitation": link.split("/")[-2], "digest": "0" * 64}
    return found | {"branch": change["branch"], "change": change["id"], "item": item}


@contextmanager
def signed_in(stack, browser, login):
    with new_context(browser, reduced_motion="reduce") as context:
        context.add_init_script(f"if (window === top) {{ {Axe().axe_script} }}")
        sign_in(tab := context.new_page(), stack, login)
        yield tab


@pytest.fixture(scope="module")
def tab(_shared, browser):
    with signed_in(_shared, browser, "admin") as tab:
        yield tab


def violations(page, **options):
    return page.evaluate(RUN_AXE, options | {"resultTypes": ["violations"], "iframes": False})


def unreached(page, with_header):
    page.evaluate(WATCH_FOCUS, with_header)
    left = page.evaluate("unreached()")
    # More than one round, since an update of a live page may put the focus back, and other things take it too.
    for presses in [len(left), *[10] * (len(left) // 4 + 3)]:
        for _ in range(presses):
            page.keyboard.press("Tab")
        if not (left := page.evaluate("unreached()")):
            break
    return left


def assert_accessible(tab, with_header=False):
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.emulate_media(color_scheme="light")
    tab.wait_for_load_state()
    tab.evaluate("document.querySelectorAll('main details').forEach((each) => each.open = true)")
    problems = {"light": violations(tab), "keyboard": unreached(tab, with_header)}
    problems["too wide"] = tab.evaluate("document.documentElement.scrollWidth > innerWidth")
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.emulate_media(color_scheme="dark")
    problems["dark, on a phone"] = violations(tab, runOnly=BY_LOOKS)
    problems["too wide for a phone"] = tab.evaluate("document.documentElement.scrollWidth > innerWidth")
    assert not any(problems.values()), json.dumps(problems, indent=1)


@pytest.mark.parametrize("steps", PAGES)
def test_a_page_is_accessible(stack, ids, tab, steps):
    address, *buttons = steps.format_map(ids).split(" > ")
    tab.set_viewport_size({"width": 1280, "height": 800})
    assert tab.goto(stack.url + address).status == 200
    for name in buttons:
        tab.get_by_role("button", name=name, exact=True).press("Enter")
    assert_accessible(tab, with_header=address == "/")


def test_the_pages_of_a_second_factor_and_a_provider_are_accessible(stack, ids, browser):
    with signed_in(stack, browser, "outsider") as tab:
        tab.goto(stack.url + reverse("own-factor-on"))
        tab.get_by_label("Your password").fill(password("outsider"))
        tab.get_by_label("Code", exact=True).fill(pyotp.TOTP(tab.locator("#key").inner_text()).now())
        tab.keyboard.press("Enter")
        tab.locator("#codes").wait_for()
        assert_accessible(tab)
        for address in (stack.url + reverse(name) for name in OWN_PAGES):
            assert tab.goto(address).status == 200
            assert tab.url == address
            assert_accessible(tab)
        tab.context.clear_cookies()
        tab.goto(stack.url)
        tab.get_by_label("Login").fill("outsider")
        tab.get_by_label("Password").fill(password("outsider"))
        tab.keyboard.press("Enter")
        tab.get_by_label("Code", exact=True).wait_for()
        assert_accessible(tab)


def test_five_attempts_are_summed_up_and_all_on_the_screen(stack, ids, tab):
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto(f"{stack.url}/projects/demo/comparisons/{ids['comparison']}/")
    verdicts = tab.get_by_role("navigation", name="Attempts")
    expect(verdicts).to_have_text("first passed second passed third failed fourth failed fifth unchanged")
    expect(verdicts).to_be_in_viewport(ratio=1)
    edges = tab.get_by_role("article").evaluate_all("all => all.map((each) => each.getBoundingClientRect().right)")
    assert len(edges) == 5
    assert max(edges) <= 1280


def test_a_secret_is_removed_only_after_a_second_press(stack, ids, admin, tab):
    admin.post("/projects/demo/new-pattern/", name="publish", command="true", secrets="SPARE")
    tab.goto(f"{stack.url}/projects/demo/patterns/publish/")
    tab.get_by_role("textbox", name="SPARE").fill("no real key")
    tab.get_by_role("checkbox", name="local").check()
    tab.get_by_role("button", name="Save SPARE").click()
    expect(tab.get_by_text("SPARE was sealed to it")).to_be_visible()
    tab.goto(f"{stack.url}/projects/demo/secrets/")
    for answer, left in (("Cancel", 1), ("Remove", 0)):
        tab.get_by_role("button", name="Remove SPARE of publish").click()
        tab.get_by_role("alertdialog").get_by_role("button", name=answer).click()
        expect(tab.get_by_role("alertdialog")).to_be_hidden()
        expect(tab.get_by_role("button", name="Remove SPARE of publish")).to_have_count(left)
