"""`scripts/chaos --forms`: how often Fossil's own form fails a person while a burst of runs is being answered."""

import re
import time
from collections import Counter

import httpx

from tests.support import block
from tests.support.repo import Repo, password
from tests.support.stack import Stack


class Person(httpx.Client):
    def __init__(self, url, login):
        headers = {"Referer": f"{url}/", "User-Agent": "Mozilla/5.0 Firefox/130.0"}
        super().__init__(base_url=url, headers=headers, trust_env=False, timeout=60)
        assert self.post("/login", data={"u": login, "p": password(login)}).status_code == 302
        self._csrf = dict(re.findall(r'name="(csrf)" value="([^"]+)"', self.get("/forume1").text))

    def start_thread(self, text):
        """What came of it, in a word."""
        try:
            response = self.post("/forume1", data={"title": "Hello", "content": text, "submit": "Submit", **self._csrf})
        except httpx.HTTPError as error:
            return type(error).__name__
        if response.status_code == 302:
            return "posted"
        return "locked" if "database is locked" in response.text else f"status {response.status_code}"


def count(folder, runs):
    """Returns what went wrong. The repository is on a real disk, because a commit holds the lock while it is synced."""
    with Repo(folder / "demo.fossil") as repo, Stack(folder, repo) as stack:
        repo.pattern("quick", command=["true"], checkout=False)
        stack.start()
        person, results, began = Person(stack.fossil_url, "dev2"), {}, time.monotonic()
        repo.push("dev", *(repo.draft(block("run", pattern="quick")) for _ in range(runs)))
        reports = "SELECT count(*) FROM event WHERE type = 'f' AND user NOT LIKE 'dev%'"
        while repo.repository.value(reports) < 2 * runs and time.monotonic() < began + 60 + runs:
            text = f"Post {len(results)}"
            results[text] = person.start_thread(text)
            time.sleep(0.05)
        rate, ended = runs / (time.monotonic() - began), repo.repository.value(reports) == 2 * runs
        stored = sorted(each.text for each in repo.said() if each.sender == "dev2")
    failed = Counter(result for result in results.values() if result != "posted")
    print(f"A burst of {runs:,} runs, at {rate:.1f} a second")
    print(f"{failed.total()} of {len(results):,} posts failed", dict(failed) or "")
    wrong = ["Some posts failed."] * bool(failed) + ["The burst did not end."] * (not ended)
    confirmed = sorted(text for text, result in results.items() if result == "posted")
    return wrong + ["Fossil does not hold each confirmed post once, and no other."] * (stored != confirmed)
