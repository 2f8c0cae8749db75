"""A job for a Node project, whether it uses npm, pnpm or Yarn."""

import re
from typing import NamedTuple

from .folder import Draft, Folder, Table, first

_REGISTRY = "registry.npmjs.org"
_VERSION = 22
_LTS = {"fermium": 14, "gallium": 16, "hydrogen": 18, "iron": 20, "jod": 22, "krypton": 24}
_PNPM_BY_LOCK = {"5": "7", "6": "8"}


class _Manager(NamedTuple):
    install: list[str]
    cache: str
    run: str
    run_in_workspaces: str
    hosts: tuple[str, ...] = (_REGISTRY,)


def draft(folder: Folder) -> Draft | None:
    if not folder.has("package.json"):
        return None
    package = folder.data("package.json")
    manager, scripts = _manager(folder, package), package["scripts"]
    # `npm init` writes a test that always fails.
    own = [name for name in ("build", "test") if scripts[name] and "no test specified" not in scripts[name].text]
    has_workspaces = bool(package["workspaces"] or folder.has("pnpm-workspace.yaml"))
    steps = [
        f"{manager.run} {name}" if name in own else manager.run_in_workspaces.format(name)
        for name in ("build", "test")
        if name in own or (has_workspaces and "test" not in own)
    ]
    packages, env = [f"nodejs={_version(folder, package)}"], {"CI": "true"}  # or a test runner waits for changes
    key = ["package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock"]
    steps, has_tests = [*manager.install, *steps], has_workspaces or "test" in own
    return Draft("Node", folder, packages, steps, manager.hosts, env, [manager.cache], key, has_tests=has_tests)


def _manager(folder: Folder, package: Table) -> _Manager:
    name, _, rest = package["packageManager"].text.partition("@")
    version = first(r"^(\d+\.\d+\.\d+)", rest)
    if name == "pnpm" or (not name and folder.has("pnpm-lock.yaml", "pnpm-workspace.yaml")):
        version = version or _PNPM_BY_LOCK.get(
            first(r"^lockfileVersion: \W?(\d+)", folder.text("pnpm-lock.yaml")), "10"
        )
        install = [f"npm install --global pnpm@{version}", "pnpm install"]  # with CI set, it keeps to the lock file
        return _Manager(install, "~/.local/share/pnpm", "pnpm run", "pnpm --recursive --if-present run {}")
    if name == "yarn" or (not name and folder.has("yarn.lock")):
        hosts = (_REGISTRY, "registry.yarnpkg.com")
        if version[:2] == "1." or not (version or folder.has(".yarnrc.yml")):
            install = ["npm install --global yarn@1", "yarn install" + " --frozen-lockfile" * folder.has("yarn.lock")]
            return _Manager(install, "~/.cache/yarn", "yarn run", "npm run {} --workspaces --if-present", hosts)
        install = [f"npm install --global @yarnpkg/cli-dist@{version or 4}", "yarn install"]
        return _Manager(install, "~/.yarn", "yarn run", "yarn workspaces foreach --all --topological run {}", hosts)
    install = ["npm ci" if folder.has("package-lock.json", "npm-shrinkwrap.json") else "npm install"]
    return _Manager(install, "~/.npm", "npm run", "npm run {} --workspaces --if-present")


def _version(folder: Folder, package: Table) -> int:
    """The major one. conda-forge lacks many of the exact ones that projects pin."""
    named = f"{folder.text('.nvmrc', '.node-version')}\n{package['volta']['node'].text}"
    pinned = first(r"^v?(\d\d)\b", named) or first(r"^nodejs +(\d\d)\b", folder.text(".tool-versions"))
    if pinned:
        return int(pinned)
    if by_name := _LTS.get(first(r"^lts/(\w+)", named.lower())):
        return by_name
    allowed: set[int] = set()
    for each in package["engines"]["node"].text.split("||"):
        low = int(first(r"^\s*(?:>=?|[~^=])?\s*v?(\d\d?)\b", each) or 0)
        sign, high = found.groups() if (found := re.search(r"(<=?|\s-)\s*v?(\d\d?)\b", each)) else (">", "")
        last = int(high) - (sign == "<") if high else max(low, _VERSION) if ">" in each or not low else low
        allowed |= set(range(low, last + 1))
    # Only the even ones have long support.
    return min(allowed, key=lambda major: (major % 2, abs(major - _VERSION), -major), default=_VERSION)
