"""A job for a Python project, whether it uses pip, uv, Poetry or Pipenv."""

import re
import shlex

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from .folder import Draft, Folder, Table, first

_HOSTS = ("pypi.org", "files.pythonhosted.org")
_VERSIONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9", "3.8")
"""The first that fits is taken. Pinned dependencies often have no wheels for the newest."""
_TEST, _DEV = ("test", "tests", "testing"), ("dev", "develop", "development", "local")
_MAIN_FILES = ("requirements.txt", "requirements/base.txt", "requirements/common.txt", "requirements/main.txt")
_FILE_FORMS = ("requirements-{}.txt", "requirements_{}.txt", "requirements.{}.txt", "requirements/{}.txt")
_FILE_FORMS_TOO = ("{}-requirements.txt", "{}_requirements.txt", "{}/requirements.txt")
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile")
_LOCKS = ("uv.lock", "poetry.lock", "Pipfile.lock")
_UNITTEST = re.compile(r"(^|/)(tests?/(.*/)?test[^/]*|tests)\.py$")
_COMPILE = "python -m compileall -q -x '[.]venv' ."
_VENV = "/src/.venv"


def from_manifest(folder: Folder) -> Draft | None:
    # Projects in other languages have such files too, for their docs.
    has_code = any(name.endswith(".py") and not name.startswith(("doc/", "docs/")) for name in folder.names)
    return _draft(folder) if has_code and (folder.has(*_MANIFESTS) or _requirements(folder)) else None


def from_tests(folder: Folder) -> Draft | None:
    return _draft(folder) if folder.has_any("test*.py", "*_test.py") else None


def _draft(folder: Folder) -> Draft:
    pyproject, files = folder.data("pyproject.toml"), _requirements(folder)
    version, project, tool = _version(folder, pyproject), pyproject["project"], pyproject["tool"]
    packages, env, pip = [f"python={version}"], {}, "pip"
    extras = _for_tests([*project["optional-dependencies"].keys, *tool["poetry"]["extras"].keys, *_extras(folder)])
    groups = _for_tests([*pyproject["dependency-groups"].keys, *tool["poetry"]["group"].keys])
    is_package = bool(folder.has("setup.py") or pyproject["build-system"] or (project and _has_src(folder)))
    if not folder.has("uv.lock") and (folder.has("poetry.lock") or tool["poetry"]):
        no_root = "" if _poetry_finds_package(folder, pyproject) else " --no-root"
        steps = [f"poetry install{no_root}{_options('--with', groups)}{_options('--extras', extras)}"]
        packages, env = [*packages, "poetry"], {"VIRTUAL_ENV": _VENV}
    # pip cannot install what a project needs without building the project, and an application often cannot be built.
    elif folder.has("uv.lock") or (project and (tool["uv"] or not (is_package or files))):
        locked = " --locked" * folder.has("uv.lock")
        steps = [f"uv sync{locked}{_options('--group', groups)}{_options('--extra', extras)}"]
        packages, pip = [*packages, "uv"], "uv pip"
        env = {"UV_PROJECT_ENVIRONMENT": _VENV, "UV_PYTHON": f"{_VENV}/bin/python"}
    elif folder.has("Pipfile"):
        steps = ["pip install pipenv", "pipenv sync --dev" if folder.has("Pipfile.lock") else "pipenv install --dev"]
        env = {"VIRTUAL_ENV": _VENV}
    else:
        steps = [f"pip install -r {name}" for name in files]
        steps += [f"pip install -e {shlex.quote(f'.[{extras[0]}]' if extras else '.')}"] * is_package
        steps += ["pip install 'pip>=25.1'", f"pip install{_options('--group', groups)}"] * bool(groups)
    manifests = folder.text(*_MANIFESTS, *files)
    needs_git = bool(re.search(r"setuptools[-_]scm|hatch-vcs|versioneer|dunamai", manifests))  # for the version
    reports = []
    if folder.has("manage.py") and _needs_static_files(folder):
        steps.append("python manage.py collectstatic --noinput")
    if folder.has("manage.py") and not re.search(r"pytest[-_]django", manifests):
        steps.append("python manage.py test --noinput")
    elif folder.has_any("test_*.py", "*_test.py", "conftest.py") or folder.has("pytest.ini") or tool["pytest"]:
        steps += [f"{pip} install pytest"] * (not re.search(r"""(^|["'])\s*pytest\b""", folder.text(*files), re.M))
        steps, reports = [*steps, "python -m pytest --junitxml=report.xml"], ["report.xml"]
    elif folder.has("test.py", "tests.py"):
        steps.append("python -m unittest")
    elif any(map(_UNITTEST.search, folder.names)):  # unittest itself would look only in packages
        steps += [f"{pip} install pytest", "python -m pytest -o 'python_files=test*.py' --junitxml=report.xml"]
        reports = ["report.xml"]
    else:
        steps.append(_COMPILE)
    key, has_tests = [*_MANIFESTS, *_LOCKS, *files], _COMPILE not in steps
    return Draft("Python", folder, packages, steps, _HOSTS, env, [".venv"], key, reports, needs_git, has_tests)


def _requirements(folder: Folder) -> list[str]:
    """The main file, and that for tests or else that for development."""
    more = [form.format(word) for word in (*_TEST, *_DEV) for form in (*_FILE_FORMS, *_FILE_FORMS_TOO)]
    return [found for names in (_MAIN_FILES, more) if (found := next(filter(folder.has, names), ""))]


def _for_tests(names: list[str]) -> list[str]:
    return [word for word in (*_TEST, *_DEV) if word in names][:1]


def _extras(folder: Folder) -> list[str]:
    """As setup.py and setup.cfg name them. A wrong guess only makes pip warn."""
    _, _, after = folder.text("setup.py", "setup.cfg").lower().partition("extras_require")
    return re.findall(r"""(?:^|["'])(\w+)["']?[ \t]*[:=]""", after, re.MULTILINE)


def _options(option: str, values: list[str]) -> str:
    return "".join(f" {option} {each}" for each in values)


def _needs_static_files(folder: Folder) -> bool:
    """With this storage, Django renders no page until they are collected."""
    settings = sorted(name for name in folder.names if re.search(r"settings(/base)?\.py$", name))
    return "ManifestStaticFilesStorage" in folder.text(*settings[:5])


def _has_src(folder: Folder) -> bool:
    return any(name.startswith("src/") for name in folder.names)


def _poetry_finds_package(folder: Folder, pyproject: Table) -> bool:
    poetry = pyproject["tool"]["poetry"]
    module = re.sub(r"[-_.]+", "_", pyproject["project"]["name"].text or poetry["name"].text).lower()
    starts = (f"{module}/", f"{module}.py", f"src/{module}/", f"src/{module}.py")
    return bool(poetry["packages"]) or any(name.startswith(starts) for name in folder.names)


def _version(folder: Folder, pyproject: Table) -> str:
    named = folder.text(".python-version", "runtime.txt", ".tool-versions")
    pinned = (
        first(r"^(?:c?python[- ]+)?(3\.\d\d?)\b", named) or folder.data("Pipfile")["requires"]["python_version"].text
    )
    wanted = (
        pyproject["project"]["requires-python"].text
        or pyproject["tool"]["poetry"]["dependencies"]["python"].text
        or first(r"""python_requires[ \t]*=[ \t]*["']?([<>=!~][^"'\r\n]*)""", folder.text("setup.py", "setup.cfg"))
    )
    if re.fullmatch(r"3\.\d\d?", pinned):
        return pinned
    # Poetry has spellings of its own: ^3.9, ~3.11 and a bare 3.11.
    standard = re.sub(r"^(?:~(3\.\d+)[.\d]*|(3\.\d+)(?:\.\*)?)$", r"==\1\2.*", wanted.strip()).replace("^", ">=")
    try:
        fitting = [each for each in _VERSIONS if f"{each}.99" in SpecifierSet(standard)]
    except InvalidSpecifier:
        fitting = []
    return next(iter(fitting), first(r"(3\.\d\d?(?:\.\d\d?)?)", wanted) or _VERSIONS[0])
