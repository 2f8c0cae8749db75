"""From an invitation to a signed-in laptop, in a real browser, with Fossil under another host name."""

import json
import re
import subprocess

import pyotp
import pytest
from playwright.sync_api import expect

from ocxlib.fossil import program
from tests.support.dashboard import fetch, sign_in
from tests.support.repo import Repo, password
from tests.support.stack import OCX, Stack

CHOSEN = "nine green bottles"


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with Repo(folder / "demo.fossil") as repo, Repo(folder / "second.fossil") as second, Stack(folder, repo) as stack:
        second.pattern("test", command=["true"], checkout=False, manual=True)
        stack.second, stack.fossil_url = second, f"http://fossil.localhost:{stack.fossil_port}"
        stack.env["OCX_PUBLIC_FOSSIL_URL"] = stack.fossil_url
        yield stack.start(repo.path, second.path)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_an_invited_person_turns_on_a_second_factor_and_is_in_both(stack, page):
    sign_in(page, stack, "admin")
    page.get_by_role("link", name="People").click()
    page.get_by_role("link", name="Invite a person").click()
    page.get_by_label("Login").fill("casey")
    page.get_by_label("Role in second").select_option("Developer")
    press(page, "Invite")
    link = page.locator("#link").inner_text()
    press(page, "Sign out")

    page.goto(link)
    page.get_by_label("New password", exact=True).fill(CHOSEN)
    page.get_by_label("New password again").fill(CHOSEN)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Settings").click()
    page.get_by_role("link", name="Turn on").click()
    page.get_by_label("Your password").fill(CHOSEN)
    page.get_by_label("Code", exact=True).fill(pyotp.TOTP(page.locator("#key").inner_text()).now())
    press(page, "Turn it on")
    codes = page.locator("#codes").inner_text().split()
    page.get_by_role("link", name="I have copied it").click()
    expect(page.get_by_text("On, with 10 recovery codes left.")).to_be_visible()

    page.goto(f"{stack.fossil_url}/second/logout")
    expect(page.get_by_text("Currently logged in as")).to_contain_text("casey")
    press(page, "Logout")
    page.get_by_label("Login").fill("casey")
    page.get_by_label("Password").fill(CHOSEN)
    page.keyboard.press("Enter")
    page.get_by_label("Code", exact=True).fill(codes[0])
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{stack.url}/projects/second/")
    page.goto(f"{stack.fossil_url}/second/timeline")
    expect(page).to_have_url(f"{stack.fossil_url}/second/timeline")


@pytest.fixture
def laptop(tmp_path):
    """Its variables. It has no data folder."""
    return {"OCX_DATA": None, "XDG_CONFIG_HOME": str(tmp_path / "config"), "XDG_DATA_HOME": str(tmp_path / "share")}


def test_a_laptop_signs_in_finds_its_checkouts_project_and_signs_out(stack, page, laptop, tmp_path):
    env = {name: value for name, value in (stack.env | laptop).items() if value}
    command, pipes = [OCX, "login", f"127.0.0.1:{stack.port}/projects/demo/"], dict.fromkeys(["stdout", "stderr"], -1)
    with subprocess.Popen(command, env=env, text=True, **pipes) as login:
        try:
            code = re.search(r"code (\S+)", login.stderr.readline())[1]
            page.goto(login.stderr.readline().strip())
            page.get_by_label("Login").fill("dev")
            page.get_by_label("Password").fill(password("dev"))
            page.keyboard.press("Enter")
            page.get_by_label("Code", exact=True).fill("AAAA-AAAA")
            press(page, "Sign it in")
            expect(page.get_by_text("That is not the code")).to_be_visible()
            page.get_by_label("Code", exact=True).fill(code.lower())
            press(page, "Sign it in")
            assert f"Signed in to {stack.url} as dev." in login.communicate(timeout=120)[0]
        finally:
            login.kill()
    kept = tmp_path / "config/ocx/logins.json"
    assert kept.stat().st_mode & 0o777 == 0o600
    token = {"Authorization": f"Bearer {json.loads(kept.read_text())[stack.url]}"}
    assert fetch(f"{stack.url}/api/v1/", headers=token).status_code == 200

    (checkout := tmp_path / "work").mkdir()
    opening = [program.executable(), "open", "--nosync", stack.second.path]
    subprocess.run(opening, cwd=checkout, env=program.environment(tmp_path), check=True, capture_output=True)
    for where in (laptop, {"XDG_CONFIG_HOME": laptop["XDG_CONFIG_HOME"]}):  # and on the server
        run = json.loads(stack.ocx("create", "test", "--json", cwd=checkout, **where).stdout)
        assert run["project"] == "second"
        assert run["asker"] == ("dev" if where is laptop else "admin")
    assert not (tmp_path / "share").exists()

    assert "Signed out" in stack.ocx("logout", **laptop).stdout
    assert fetch(f"{stack.url}/api/v1/", headers=token).status_code == 401
    assert "not signed in" in stack.ocx("logout", **laptop).stderr


def test_a_pasted_token_and_what_is_refused(stack, laptop, tmp_path):
    def login(url, token="ocx_wrong"):
        return stack.ocx("login", url, "--with-token", stdin=token, **laptop)

    assert "unknown here" in login(stack.url).stderr
    assert "nothing else" in login(stack.url, "").stderr
    assert "in the clear" in login("http://ocx.example.org").stderr
    assert "dashboard's address" in login(f"http://127.0.0.1:{stack.fossil_port}").stderr
    assert not (tmp_path / "config").exists()
    assert "as dev2" in login(stack.url, f"\ufeff{stack.ocx('token', 'dev2').stdout}\r\n").stdout
    assert "as dev2" in stack.ocx("login", **laptop).stdout
    assert stack.ocx("status", OCX_URL=f"{stack.url}/", **laptop).returncode == 0
    elsewhere = stack.ocx("status", OCX_URL=f"http://localhost:{stack.port}", **laptop)
    assert f"ocx login http://localhost:{stack.port}" in elsewhere.stderr
