"""The search's recall and speed, through the REST tool of a real `ocx up`."""

import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import httpx

from ocxlib.fossil import artifacts
from tests.support.repo import Repo
from tests.support.stack import Stack

RECALL, SECONDS = 0.985, 0.02
_PUSH = 2000


def _write(repo, prefix, texts):
    for start in range(0, len(texts), _PUSH):
        part = enumerate(texts[start : start + _PUSH], start)
        repo.push(
            "dev",
            *(
                artifacts.WikiPage(date=artifacts.next_date(), user="dev", name=f"{prefix}{number}", text=text)
                for number, text in part
            ),
        )


def _ask_all(stack, client, questions, last):
    """The share whose paragraph is among the first five, and the median time. `last` is the newest page's name."""
    while not client.post("", json={"query": last}).json().get("results"):
        assert stack.process.poll() is None, stack.output
        time.sleep(1)
    found, times = 0, []
    for name, question in questions:
        began = time.perf_counter()
        results = client.post("", json={"query": question, "limit": 5}).json()["results"]
        times.append(time.perf_counter() - began)
        found += name in [each["name"] for each in results]
    recall, median, p95 = found / len(questions), statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(
        f"  recall@5 {recall:.4f} ({found:,} found), median {median * 1000:.1f} ms, p95 {p95 * 1000:.1f} ms",
        flush=True,
    )
    return recall, median


def measure(xquad, pages):
    """Whether it reaches both targets. The other pages are drawn from XQuAD's own words, so every term is common."""
    paragraphs = [paragraph for article in json.load(xquad)["data"] for paragraph in article["paragraphs"]]
    questions = [(f"x{number}", each["question"]) for number, own in enumerate(paragraphs) for each in own["qas"]]
    words, draw = [word for each in paragraphs for word in each["context"].split()], random.Random(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        Repo(Path(folder, "search.fossil")) as repo,
        Stack(Path(folder), repo, OCX_CALLS_PER_MINUTE="80000").start() as stack,
    ):
        headers = {"Authorization": f"Bearer {stack.ocx('token', 'dev').stdout.strip()}"}
        with httpx.Client(
            base_url=f"{stack.url}/api/v1/tools/search/", headers=headers, trust_env=False, timeout=60
        ) as client:
            print(f"{len(paragraphs)} pages")
            _write(repo, "x", [each["context"] for each in paragraphs])
            recall, _ = _ask_all(stack, client, questions, f"x{len(paragraphs) - 1}")
            print(f"{pages:,} pages", flush=True)
            _write(repo, "y", [" ".join(draw.choices(words, k=120)) for _ in range(pages - len(paragraphs) - 1)])
            _write(repo, "z", ["The last."])
            _, median = _ask_all(stack, client, questions, "z0")
    return recall >= RECALL and median < SECONDS
