"""The pages and the API's lists that must not slow down as a repository grows."""

from urllib.parse import urlencode, urlsplit

from tests.bench_history import LONG_TITLE

_PAGES = ("", "runs/", "patterns/", "nodes/", "apps/", "tasks/", "knowledge/", "memory/", "tools/", "needs-you/")
_RUN_FILTERS = ("status=failed", "status=running", "status=lost", "pattern=test", "asker=dev", "node=local")
_RUN_FILTERS += ("branch=trunk",)
_API_FILTERS = (
    *("runs/?state=waiting", "runs/?outcome=failed", "runs/?pattern=test", "runs/?asker=dev"),
    *("artifacts/?kind=wiki", "posts/?sender=dev2", "checkins/?branch=trunk", "tickets/?status=open"),
)
_ADMIN = ("receipt", "artifact", "thread", "post", "ticket", "ticketchange", "wikiversion", "checkin", "tag", "finding")


def addresses(project, fetch):
    """By label. `fetch` gets the JSON at one of the API's paths."""
    top, api = f"/projects/{project}/", "/api/v1/"
    thread = _long_thread(fetch)
    in_thread = fetch(f"{api}runs/?thread={thread}")["results"][0]["id"]
    found = {f"/{page}": top + page for page in (*_PAGES, *(f"runs/?{each}" for each in _RUN_FILTERS))}
    found["/runs/, the oldest"] = f"{top}runs/?after=1"
    found["/runs/ID/, on the long thread"] = f"{top}runs/{in_thread}/"
    found["/patterns/test/"] = f"{top}patterns/test/"
    for path in ("/admin/runs/run/", *(f"/admin/mirror/{model}/" for model in _ADMIN)):
        found[path] = path
    paths = fetch(f"{api}schema/")["paths"]
    for path in (each for each in paths if "get" in paths[each] and each.count("/") == 4 and "{" not in each):
        found[path] = path
        page = fetch(path)
        if isinstance(page, dict) and page.get("next"):
            found[f"{path}, page 2"] = f"{path}?{urlsplit(page['next']).query}"
    found |= {api + each: api + each for each in _API_FILTERS}
    for name in ("posts", "runs"):
        found[f"{api}{name}/, the long thread's"] = f"{api}{name}/?thread={thread}"
    return found


def calls(fetch):
    """By label, the path and the arguments of each tool that lists."""
    listing = ("read_thread", "read_ticket", "read_wiki", "read_chat", "read_attachment")
    found = {f"the tool {tool}": (f"/api/v1/tools/{tool}/", {}) for tool in listing}
    last_posts = {"thread": _long_thread(fetch), "offset": -30}
    return found | {"the tool read_thread, on the long thread": ("/api/v1/tools/read_thread/", last_posts)}


def _long_thread(fetch):
    return fetch(f"/api/v1/threads/?{urlencode({'title': LONG_TITLE})}")["results"][0]["id"]
