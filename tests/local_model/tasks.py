"""Ten one-line tasks, written by a model before the agent was. Tune the agent on others, never on these."""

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
        "port",
        "Change the port in server.ini to 9090.",
        "server.ini",
        "[server]\nhost = localhost\nport = 8000\nworkers = 4\n",
        "from configparser import ConfigParser\nini = ConfigParser()\nini.read('server.ini')\n"
        "assert dict(ini['server']) == {'host': 'localhost', 'port': '9090', 'workers': '4'}",
        ("8000", "9090"),
    ),
    Task(
        "spelling",
        "Fix the spelling mistake in README.md.",
        "README.md",
        "# Postbox\n\nPostbox lets you send and recieve messages.\n\nIt runs on Linux.\n",
        "assert open('README.md').read() == "
        "'# Postbox\\n\\nPostbox lets you send and receive messages.\\n\\nIt runs on Linux.\\n'",
        ("recieve", "receive"),
    ),
    Task(
        "operator",
        "area() in shapes.py adds the sides, but it should multiply them.",
        "shapes.py",
        "def perimeter(width, height):\n    return 2 * width + 2 * height\n\n\n"
        "def area(width, height):\n    return width + height\n",
        "from shapes import area, perimeter\nassert (area(3, 5), area(2, 7), perimeter(3, 5)) == (15, 14, 16)",
        ("return width + height", "return width * height"),
    ),
    Task(
        "boundary",
        "People who are exactly 18 must be allowed to vote. Fix voting.py.",
        "voting.py",
        "def may_vote(age):\n    return age > 18\n",
        "from voting import may_vote\nassert [may_vote(age) for age in (17, 18, 19)] == [False, True, True]",
        (">", ">="),
    ),
    Task(
        "version",
        "Set the version in package.json to 1.5.0.",
        "package.json",
        '{\n  "name": "widget",\n  "version": "1.4.2",\n  "private": true\n}\n',
        "import json\nassert json.load(open('package.json')) == "
        "{'name': 'widget', 'version': '1.5.0', 'private': True}",
        ("1.4.2", "1.5.0"),
    ),
    Task(
        "name-error",
        "basket.py fails with NameError: name 'totl' is not defined. Fix it.",
        "basket.py",
        "def cost(prices):\n    total = 0\n    for price in prices:\n        total += price\n    return totl\n",
        "from basket import cost\nassert (cost([]), cost([2, 3])) == (0, 5)",
        ("totl", "total"),
    ),
    Task(
        "sort-order",
        "ranking() in scores.py should put the highest score first.",
        "scores.py",
        "def ranking(scores):\n    return sorted(scores)\n",
        "from scores import ranking\nassert ranking([2, 9, 4]) == [9, 4, 2]",
        ("sorted(scores)", "sorted(scores, reverse=True)"),
    ),
    Task(
        "import",
        "circle.py uses math without importing it. Add the import.",
        "circle.py",
        "def circumference(radius):\n    return 2 * math.pi * radius\n",
        "from circle import circumference\nassert round(circumference(1), 2) == 6.28",
        ("def ", "import math\ndef "),
    ),
    Task(
        "flag",
        "Turn debugging off.",
        "settings.py",
        'SITE = "shop"\nDEBUG = True\nUSE_CACHE = True\n',
        "from settings import DEBUG, SITE, USE_CACHE\nassert (SITE, DEBUG, USE_CACHE) == ('shop', False, True)",
        ("DEBUG = True", "DEBUG = False"),
    ),
    Task(
        "greeting",
        "The greeting should say Welcome instead of Hello.",
        "greet.py",
        'def greet(name):\n    return f"Hello, {name}!"\n',
        "from greet import greet\nassert greet('Ada') == 'Welcome, Ada!'",
        ("Hello", "Welcome"),
    ),
]
