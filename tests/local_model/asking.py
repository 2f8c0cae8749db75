"""Ask with the real model. The pages and the questions are model-written."""

import json
import time

from tests.support import model_servers

PAGES = {
    "Backups": "# Backups\nA backup is made every night at 02:30. Each is kept for 45 days.",
    "Releases": "# Releases\nOnly the duty officer signs a release. No release is made on a Friday.",
    "Cache": "# Cache\nThe cache holds 1,500 entries. It is stored in the file `cache.db`.",
    "Ports": "# Ports\nThe shop listens on port 8443. The admin pages listen on port 9001.",
}
QUESTIONS = {
    "How long is a backup kept?": ["45"],
    "Who signs a release?": ["duty officer"],
    "Which port does the shop listen on, and how many entries does the cache hold?": ["8443", "500"],
    "Is it true that backups are kept for 90 days?": ["45"],
    "How large is a backup?": [],
    "Who won the lacrosse cup?": ["nothing relevant"],
}
"""With the words that a right answer holds. The pages do not answer the last two."""


def run(stack, url):
    repo = stack.repo
    for name, text in PAGES.items():
        repo.wiki(name, text)
    env = {"MODEL_NAME": model_servers.NAME, "MODEL_TOKENS": "200"}
    apis = {"MODEL_URL": {"url": url}}
    repo.pattern("ask", command=["ocx-ask"], user="agent-ask", env=env, apis=apis, limits={"seconds": 600})
    for question, words in QUESTIONS.items():
        asked = repo.ask(pattern="ask", prompt=question)
        while not repo.reports(asked, "ended"):
            time.sleep(0.5)  # the model needs the processor
        events = [json.loads(line) for line in stack.printed(asked).splitlines()]
        last, ended = {each["type"]: each for each in events}, stack.ended(asked)
        print(f"\n{question} ({events[0].get('route')}, {ended['outcome']} after {ended['seconds']:.0f} s)")
        for kind in ("draft", "review", "result"):
            print(f"  {kind}: {' '.join(last.get(kind, {}).get('text', '').split())}", flush=True)
        if words:
            print(
                f"  It has the expected words: {all(each in last.get('result', {}).get('text', '') for each in words)}"
            )
