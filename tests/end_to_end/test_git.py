"""From git over HTTPS, through a running OCX and a backup, and back."""

import os

import httpx
import psutil
from playwright.sync_api import expect

from tests.gitbridge.support import SECRET, USER, Git, forge, ssh_forge, tangled
from tests.support import free_port, wait_for
from tests.support.dashboard import sign_in
from tests.support.repo import Repo
from tests.support.stack import Stack, arguments_of


def test_a_history_is_imported_over_https_updated_and_cloned_back(tmp_path, page):
    source, keys = tangled(tmp_path / "forge/shop"), tmp_path / "keys"
    with (
        forge(source.path.parent, keys=keys) as upstream,
        Repo(tmp_path / "demo.fossil") as repo,
        Stack(tmp_path, repo, SSL_CERT_FILE=str(keys / "fullchain.pem")) as stack,
    ):
        address, upstream.private = f"{upstream.url}/shop", True
        sign_in(page, stack.start(), "admin")

        def send_form():
            page.get_by_label("git user").fill(USER)
            page.get_by_label("git token").fill(SECRET)
            page.get_by_label("new fossil password").fill("long enough")
            page.get_by_role("button", name="Import").click()

        upstream.open.clear()
        page.get_by_role("link", name="Git", exact=True).click()
        page.get_by_role("link", name="Import from git").click()
        page.get_by_label("address").fill(address)
        send_form()
        expect(page.get_by_role("progressbar")).to_be_visible()
        assert upstream.asked.wait(60)
        last_sweep = "SELECT at FROM mirror_pulse WHERE part = 'worker'"
        before = stack.query(last_sweep)
        wait_for(lambda: stack.query(last_sweep) != before, "a sweep during the import")
        family = stack.part("worker").children(recursive=True)
        assert [each for each in family if "s3cret" in " ".join(arguments_of(each))] == []
        (job,) = (each for each in family if arguments_of(each)[-2:] == ["project", "job"])
        gits = job.children()
        job.kill()
        assert psutil.wait_procs(gits, 60)[1] == []
        expect(page.get_by_text("stopped before its end")).to_be_visible()
        assert list(stack.data.glob("projects/*")) == []

        upstream.open.set()
        page.get_by_role("link", name="Try again").click()
        send_form()
        expect(page.get_by_text("Imported 9 commits.")).to_be_visible()
        token = stack.ocx("token", "admin").stdout.strip()
        Git(tmp_path)("clone", "--mirror", f"{stack.url.replace('//', f'//me:{token}@')}/git/shop.git", "back")
        clone = Git(tmp_path / "back")
        assert clone.ids() == source.ids()

        source("merge", "-q", "open", "-m", "Take it in")
        source("tag", "v3")
        upstream.private = False
        page.get_by_role("button", name="Update shop").click()
        expect(page.get_by_text("Imported 1 commit.")).to_be_visible()
        clone("fetch")
        assert clone.ids() == source.ids()
        with Repo(stack.data / "projects/shop.fossil", create=False) as shop:
            stack.repo = shop
            shop.pattern("agent", command=["sh", "-c", "test -x src/4.txt && cat link >copy"], user="agent-a")
            run = shop.ask("admin", pattern="agent")
            assert stack.ended(run)["outcome"] == "succeeded"
        clone("fetch")
        assert clone("diff", "--name-status", "main", f"ocx/{run[:10]}") == "A\tcopy"
        assert "s3cret" not in stack.output
        assert "Traceback" not in stack.output
        assert stack.ocx("backup", "ocx.zip").returncode == 0
        assert stack.stop() == []

        restored = {"OCX_DATA": str(tmp_path / "restored"), "OCX_GIT_USER": USER, "OCX_GIT_PASSWORD": SECRET}
        assert stack.ocx("restore", "ocx.zip", **restored).returncode == 0
        source.commit({"after": "the restore"})
        upstream.private = True
        updated = stack.ocx("project", "import", address, "--name", "Shop", **restored)
        assert updated.stdout == "Imported 1 commit.\n"
        assert "shop: importing commits" in updated.stderr


def test_a_team_works_beside_its_forge_and_a_restore_goes_on_with_the_same_ids(tmp_path, page):
    source, host = tangled(tmp_path / "forge/shop"), (tmp_path / "forge", free_port(), tmp_path / "keys")
    source.sign(source.submodule("lib", "1" * 40))
    source("config", "receive.denyCurrentBranch", "updateInstead")
    with ssh_forge(*host) as url, Repo(tmp_path / "demo.fossil") as repo, Stack(tmp_path, repo) as stack:
        refused = stack.start().ocx("project", "import", f"{url}/shop", "--follow")
        host[2].write_text(refused.stderr.rpartition("deploy key: ")[2])
        assert stack.ocx("project", "import", f"{url}/shop", "--follow").returncode == 0
        sign_in(page, stack, "admin")
        page.goto(f"{stack.url}/projects/shop/git/")
        page.get_by_role("link", name="Follow and mirror").click()
        page.get_by_label("start runs").check()
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Nothing is new.")).to_be_visible()
        page.get_by_label("Address").fill(f"{url}/shop")
        page.get_by_label("Branches").fill("main, fix-*")
        page.get_by_role("button", name="Mirror", exact=True).click()
        expect(page.get_by_text("There has been nothing to push yet.")).to_be_visible()
        with Repo(stack.data / "projects/shop.fossil", create=False) as stack.repo:
            stack.repo.pattern("test", command=["git", "describe"], history="git", on=["*"])
            stack.settle()
            source.commit({"news": "1"})
            assert httpx.post(page.locator("#hook").inner_text(), trust_env=False).status_code == 202
            ((run,),) = wait_for(
                lambda: stack.query("SELECT hash FROM runs_run WHERE pattern = 'test'"), "the followed commit's run"
            )
            assert stack.ended(run)["outcome"] == "succeeded"
            assert stack.printed(run).strip() == source("describe")

        address = f"{stack.url.replace('//', '//me:' + stack.ocx('token', 'admin').stdout.strip() + '@')}/git/shop.git"
        Git(tmp_path)("clone", "--template=", address, "laptop")
        (laptop := Git(tmp_path / "laptop"))("switch", "-c", "fix-size")
        pushed = laptop.sign(laptop.commit({"large": os.urandom(5 << 20)}))
        laptop("push", "origin", "fix-size")
        wait_for(lambda: source.ids().get("refs/heads/fix-size") == pushed, "the mirror")
        expect(page.get_by_text("It has every chosen branch and tag.")).to_be_visible()
        assert stack.ocx("propose", "fix-size", "--project", "shop").returncode == 0
        wait_for(
            lambda: (
                stack.query("SELECT count(*) FROM runs_run WHERE outcome = 'succeeded' AND pattern = 'test'") > [(1,)]
            )
        )
        merged = stack.ocx("merge", "fix-size", "--checkin", pushed[:10], "--project", "shop")
        assert merged.returncode == 0, merged.stderr
        wait_for(lambda: (source.path / "large").exists(), "the merge in the source")
        assert stack.ocx("backup", "ocx.zip").returncode == 0
        assert "Traceback" not in stack.output
        assert stack.stop() == []

        (moved := tmp_path / "moved").mkdir()
        with Stack(moved) as restored:
            assert restored.ocx("restore", tmp_path / "ocx.zip").returncode == 0
            token = restored.start().ocx("token", "admin").stdout.strip()
            source.commit({"after": "the restore"})
            hook = page.locator("#hook").inner_text().replace(stack.url, restored.url)
            assert httpx.post(hook, trust_env=False).status_code == 202
            Git(moved)("clone", "--mirror", f"{restored.url.replace('//', f'//me:{token}@')}/git/shop.git", "back")
            wait_for(lambda: not Git(moved / "back")("fetch") and Git(moved / "back").ids() == source.ids())
