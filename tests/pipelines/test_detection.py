"""The file that is suggested for each kind of project."""

import json

import pytest

from ocxlib.protocol.pipeline_file import PipelineFile
from pipelines import detection
from pipelines.detection.folder import Folder

TESTS = {"tests/test_a.py": ""}
PYTEST = "python -m pytest --junitxml=report.xml"
UNITTEST = ["pip install pytest", "python -m pytest -o 'python_files=test*.py' --junitxml=report.xml"]
MODULES = "go list -f '{{.Dir}}/...' -m"
SCRIPTS = '{"scripts": {"test": "vitest"}}'


def jobs(files):
    found = detection.suggest(Folder(frozenset(files), lambda path: files[path].encode()))
    return {job.name: job for job in PipelineFile("ci.yml", found.text.encode()).jobs.jobs} if found else {}


@pytest.mark.parametrize(
    ("files", "steps"),
    [
        (TESTS, ["pip install pytest", PYTEST]),
        (
            {"requirements.txt": "", "requirements/dev.txt": "pytest==8\r\n", **TESTS},
            ["pip install -r requirements.txt", "pip install -r requirements/dev.txt", PYTEST],
        ),
        (
            {"setup.py": "setup(extras_require={'tests': ['nose']})", "tests.py": ""},
            ["pip install -e '.[tests]'", "python -m unittest"],
        ),
        (
            {"requirements.txt": "django", "manage.py": ""},
            ["pip install -r requirements.txt", "python manage.py test --noinput"],
        ),
        (
            {"pyproject.toml": "\ufeff[project]\r\n[dependency-groups]\r\ntest = []", "uv.lock": "", **TESTS},
            ["uv sync --locked --group test", "uv pip install pytest", PYTEST],
        ),
        (
            {"pyproject.toml": "[tool.poetry]\nname = 'my-app'", "main.py": ""},
            ["poetry install --no-root", "python -m compileall -q -x '[.]venv' ."],
        ),
        (
            {"Pipfile": "", "manage.py": "", "site/settings.py": "storage.CompressedManifestStaticFilesStorage"},
            [
                "pip install pipenv",
                "pipenv install --dev",
                "python manage.py collectstatic --noinput",
                "python manage.py test --noinput",
            ],
        ),
        ({"package.json": SCRIPTS, "package-lock.json": ""}, ["npm ci", "npm run test"]),
        ({"package.json": '{"scripts": {"test": "echo no test specified && exit 1"}}'}, ["npm install"]),
        (
            {"package.json": SCRIPTS, "pnpm-lock.yaml": "lockfileVersion: '6.0'"},
            ["npm install --global pnpm@8", "pnpm install", "pnpm run test"],
        ),
        (
            {"package.json": SCRIPTS, "yarn.lock": ""},
            ["npm install --global yarn@1", "yarn install --frozen-lockfile", "yarn run test"],
        ),
        ({"go.mod": "", "Makefile": ""}, ["go build ./...", "go test -count=1 ./..."]),
        ({"go.mod": "", "go.work": ""}, [f"go {verb} $({MODULES})" for verb in ("build", "test -count=1")]),
        ({"tests/tests.py": ""}, UNITTEST),
        ({"tests/testapp.py": ""}, UNITTEST),
        ({"tool/commands/test.py": ""}, ["python -m compileall -q -x '[.]venv' ."]),
        (
            {"package.json": '{"workspaces": ["a"], "scripts": {"build": "tsc"}}'},
            ["npm install", "npm run build", "npm run test --workspaces --if-present"],
        ),
        ({"Cargo.toml": "", "Cargo.lock": ""}, ["cargo test --workspace --locked"]),
        ({"Makefile": "test := 1\nall check: a\n", "requirements.txt": "", "docs/conf.py": ""}, ["make", "make check"]),
    ],
)
def test_the_steps_follow_the_projects_tools(files, steps):
    (job,) = jobs(files).values()
    assert [step.run for step in job.steps] == steps


@pytest.mark.parametrize(
    ("files", "package"),
    [
        ({".python-version": "3.10.4\r\n", **TESTS}, "python=3.10"),
        ({"pyproject.toml": "[project]\nrequires-python = '>=3.13'", **TESTS}, "python=3.13"),
        ({"setup.py": "python_requires='>=3.7, <3.11'", **TESTS}, "python=3.10"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '~3.11'", **TESTS}, "python=3.11"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.9'", **TESTS}, "python=3.12"),
        ({"package.json": "{}", ".nvmrc": "v18.4.0\n"}, "nodejs=18"),
        ({"package.json": "{}", ".nvmrc": "lts/*"}, "nodejs=22"),
        ({"package.json": "{}", ".nvmrc": "lts/Iron\n"}, "nodejs=20"),
        *(
            ({"package.json": json.dumps({"engines": {"node": range}})}, f"nodejs={major}")
            for range, major in {">=12": 22, ">=24.1": 24, "^18 || ^20.9": 20, ">=16 <20": 18, "20.x": 20}.items()
        ),
        ({"go.mod": "module a\n\ngo 1.22.1\n"}, "go>=1.22.1"),
        ({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "1.80.0"'}, "rust=1.80"),
    ],
)
def test_the_version_is_one_that_the_project_allows(files, package):
    (job,) = jobs(files).values()
    assert job.packages[0] == package


@pytest.mark.parametrize("text", ["", "{", "[]", "project = 1\ntool = []", '{"scripts": 1, "engines": []}', "[" * 9999])
def test_a_malformed_manifest_still_gets_a_job(text):
    assert list(jobs({"package.json": text, "pyproject.toml": text, "a.py": ""})) == ["python", "node"]


def test_folders_get_jobs_of_their_own():
    found = jobs({"web app/package.json": "{}", "api/go.mod": "", "docs/package.json": "{}", "$(a)/go.mod": ""})
    assert list(found) == ["go-api", "node-web-app"]
    assert found["node-web-app"].steps[0].run == "cd 'web app' && npm install"
    assert found["go-api"].cache.key == ["api/go.mod"]
    assert jobs({"README.md": ""}) == {}


def test_a_top_without_tests_says_so_and_hides_no_folder_that_has_some():
    files = {"package.json": '{"scripts": {"format": "prettier"}}', "frontend/package.json": SCRIPTS}
    found = detection.suggest(Folder(frozenset(files), lambda path: files[path].encode())).found
    assert found == ["Node (with no tests)", "Node in frontend"]
