"""From git over HTTPS, through a running OCX and a backup, and back."""

import psutil
from playwright.sync_api import expect

from tests.gitbridge.support import SECRET, USER, Git, forge, tangled
from tests.support import wait_for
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
        assert clone.trees() == source.trees()

        source("merge", "-q", "open", "-m", "Take it in")
        source("tag", "v3")
        upstream.private = False
        page.get_by_role("button", name="Update shop").click()
        expect(page.get_by_text("Imported 1 commit.")).to_be_visible()
        clone("fetch")
        assert clone.refs("tree") == source.refs("tree")
        assert clone.trees() == source.trees()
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
