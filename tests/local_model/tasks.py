"""Twenty small tasks, written by a model. Every second one is held out: tune the agent only on the others."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    path: str
    text: str
    check: str
    # One right answer, as (old, new). The agent never sees it: it shows that the check can pass.
    mend: tuple[str, str]

    def files(self, mended=False):
        return {self.path: self.text.replace(*self.mend) if mended else self.text, "check.py": self.check + "\n"}


TASKS = [
    Task(
        "timeout",
        "The read timeout in client.toml must be 45 seconds.",
        "client.toml",
        "[http]\nconnect_timeout = 5\nread_timeout = 30\nretries = 3\n",
        "import tomllib\nhttp = tomllib.load(open('client.toml', 'rb'))['http']\n"
        "assert http == {'connect_timeout': 5, 'read_timeout': 45, 'retries': 3}, http",
        ("30", "45"),
    ),
    Task(
        "log-level",
        "Log only warnings and worse: set the level to warning.",
        "logging.json",
        '{\n  "file": "app.log",\n  "level": "debug",\n  "rotate": true\n}\n',
        "import json\nfound = json.load(open('logging.json'))\n"
        "assert found == {'file': 'app.log', 'level': 'warning', 'rotate': True}, found",
        ("debug", "warning"),
    ),
    Task(
        "last-page",
        "page_count() in paging.py loses the last page when it is not full.",
        "paging.py",
        "def page_count(items, per_page):\n    return items // per_page\n",
        "from paging import page_count\nassert page_count(10, 5) == 2\n"
        "assert page_count(11, 5) == 3, 'page_count(11, 5) must be 3'\nassert page_count(0, 5) == 0",
        ("items // per_page", "-(-items // per_page)"),
    ),
    Task(
        "sum-to",
        "sum_to(n) in series.py must include n itself.",
        "series.py",
        "def sum_to(n):\n    total = 0\n    for number in range(n):\n        total += number\n    return total\n",
        "from series import sum_to\nassert sum_to(4) == 10, 'sum_to(4) must be 10'\nassert sum_to(1) == 1",
        ("range(n)", "range(n + 1)"),
    ),
    Task(
        "empty-mean",
        "mean() in stats.py crashes on an empty list. It should return 0 then.",
        "stats.py",
        "def mean(values):\n    return sum(values) / len(values)\n",
        "from stats import mean\nassert mean([2, 4]) == 3\nassert mean([]) == 0",
        ("len(values)", "len(values) if values else 0"),
    ),
    Task(
        "missing-key",
        'colour_of() in theme.py raises KeyError for an unknown name. Return "grey" for those.',
        "theme.py",
        'COLOURS = {"error": "red", "ok": "green"}\n\n\ndef colour_of(name):\n    return COLOURS[name]\n',
        "from theme import colour_of\nassert colour_of('ok') == 'green'\nassert colour_of('other') == 'grey'",
        ("COLOURS[name]", 'COLOURS.get(name, "grey")'),
    ),
    Task(
        "case",
        "is_admin() in users.py should ignore upper and lower case.",
        "users.py",
        'ADMINS = ["root", "owner"]\n\n\ndef is_admin(login):\n    return login in ADMINS\n',
        "from users import is_admin\nassert is_admin('root')\n"
        "assert is_admin('Owner'), 'Owner must count as owner'\nassert not is_admin('guest')",
        ("login in", "login.lower() in"),
    ),
    Task(
        "no-return",
        "slug() in links.py always gives None. Fix it.",
        "links.py",
        'def slug(title):\n    words = title.lower().split()\n    "-".join(words)\n',
        "from links import slug\nassert slug('Big News') == 'big-news', slug('Big News')",
        ('    "-"', '    return "-"'),
    ),
    Task(
        "both",
        "may_ship() in orders.py must need both payment and stock, not either one.",
        "orders.py",
        "def may_cancel(paid, shipped):\n    return not shipped\n\n\ndef may_ship(paid, in_stock):\n"
        "    return paid or in_stock\n",
        "from orders import may_cancel, may_ship\nassert may_ship(True, True)\nassert not may_ship(True, False)\n"
        "assert not may_ship(False, True)\nassert may_cancel(True, False)",
        ("paid or", "paid and"),
    ),
    Task(
        "cheapest",
        "cheapest() in offers.py returns the dearest price.",
        "offers.py",
        "def dearest(prices):\n    return sorted(prices)[-1]\n\n\ndef cheapest(prices):\n    return max(prices)\n",
        "from offers import cheapest, dearest\nassert cheapest([4, 2, 9]) == 2\nassert dearest([4, 2, 9]) == 9",
        ("max(", "min("),
    ),
    Task(
        "add-double",
        "Add a function double(x) to numbers_kit.py that returns twice x.",
        "numbers_kit.py",
        "def half(x):\n    return x / 2\n",
        "from numbers_kit import double, half\nassert double(4) == 8\nassert half(4) == 2",
        ("def half", "def double(x):\n    return 2 * x\n\n\ndef half"),
    ),
    Task(
        "add-type",
        "Also allow the extension webp in uploads.py.",
        "uploads.py",
        'ALLOWED = ["png", "jpg"]\n\n\ndef is_allowed(name):\n    return name.rsplit(".", 1)[-1] in ALLOWED\n',
        "from uploads import is_allowed\nassert all(map(is_allowed, ['a.png', 'a.jpg', 'a.webp']))\n"
        "assert not is_allowed('a.exe')",
        ('"jpg"]', '"jpg", "webp"]'),
    ),
    Task(
        "lost-import",
        "stamp.py fails with NameError: name 'json' is not defined.",
        "stamp.py",
        'import time\n\n\ndef stamp(event):\n    return json.dumps({"event": event, "at": time.time()})\n',
        "from stamp import stamp\nassert 'start' in stamp('start')",
        ("import time", "import json\nimport time"),
    ),
    Task(
        "text-number",
        "label() in badge.py fails with a TypeError when count is a number.",
        "badge.py",
        'def label(count):\n    return "Unread: " + count\n',
        "from badge import label\nassert label(3) == 'Unread: 3'",
        ("+ count", "+ str(count)"),
    ),
    Task(
        "heading",
        "Change the page's heading to Opening hours. Leave its title as it is.",
        "hours.html",
        "<title>Shop</title>\n<h1>Times</h1>\n<p>Monday to Friday</p>\n",
        "page = open('hours.html').read()\n"
        "assert page == '<title>Shop</title>\\n<h1>Opening hours</h1>\\n<p>Monday to Friday</p>\\n', page",
        ("Times", "Opening hours"),
    ),
    Task(
        "link",
        "The link in INSTALL.md must use https.",
        "INSTALL.md",
        "# Install\n\nDownload it from http://example.org/get and unpack it.\n\nThen run make.\n",
        "text = open('INSTALL.md').read()\n"
        "assert text == '# Install\\n\\nDownload it from https://example.org/get and unpack it."
        "\\n\\nThen run make.\\n', text",
        ("http:", "https:"),
    ),
    Task(
        "cents",
        "price() in money.py should show two decimals, as in 3.50.",
        "money.py",
        'def price(amount):\n    return f"{amount:.1f}"\n',
        "from money import price\nassert price(3.5) == '3.50', price(3.5)",
        (".1f", ".2f"),
    ),
    Task(
        "default",
        "Make the default separator of join_all() in rows.py a semicolon.",
        "rows.py",
        'def join_all(cells, separator=","):\n    return separator.join(cells)\n',
        "from rows import join_all\nassert join_all(['a', 'b']) == 'a;b'\nassert join_all(['a', 'b'], '|') == 'a|b'",
        ('=","', '=";"'),
    ),
    Task(
        "evens",
        "evens() in filters.py returns the odd numbers.",
        "filters.py",
        "def evens(numbers):\n    return [each for each in numbers if each % 2 == 1]\n",
        "from filters import evens\nassert evens([1, 2, 3, 4]) == [2, 4], evens([1, 2, 3, 4])",
        ("== 1", "== 0"),
    ),
    Task(
        "overdraft",
        "withdraw() in account.py must raise ValueError if the amount is more than the balance.",
        "account.py",
        "def withdraw(balance, amount):\n    return balance - amount\n",
        "from account import withdraw\nassert withdraw(5, 5) == 0\ntry:\n    withdraw(5, 6)\nexcept ValueError:\n"
        "    pass\nelse:\n    raise SystemExit('withdraw(5, 6) must raise ValueError')",
        ("    return", '    if amount > balance:\n        raise ValueError("Too much")\n    return'),
    ),
]
TUNING, HELD_OUT = TASKS[::2], TASKS[1::2]
