import re

import jsonschema
import pytest
import yaml

from ocxlib.protocol.pipeline_file import PipelineFile, json_schema
from ocxlib.protocol.planner import Refusal

EXAMPLE = """\
jobs:
  test:
    matrix: {python: ["3.11", "3.13"]}      # also in the variable MATRIX_PYTHON
    packages: ["python={python}", postgresql]
    cache: {paths: [.venv], key: [requirements.txt]}
    services: {db: {run: "postgres", ready: pg_isready}}
    steps: ["pip install -r requirements.txt", "pytest --junitxml=report.xml"]
    reports: [report.xml]
    artifacts: [dist]
  publish:
    needs: [test]
    pattern: publish
    steps:
      - name: Upload
        run: |
          twine upload dist/*
          echo done
"""
BOMB = "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def jobs(text):
    return PipelineFile("ci.yml", text if isinstance(text, bytes) else text.encode()).jobs


def test_a_matrix_gives_a_job_for_each_combination():
    first, second, publish = jobs(EXAMPLE).jobs
    assert (first.name, first.packages) == ("test (3.11)", ["python=3.11", "postgresql"])
    assert second.env == {"MATRIX_PYTHON": "3.13"}
    assert jobs(EXAMPLE).needs["publish"] == ["test (3.11)", "test (3.13)"]
    assert publish.steps[0].title == "Upload"


@pytest.mark.parametrize(
    "saved",
    [
        EXAMPLE.replace("\n", "\r\n").encode(),
        EXAMPLE.encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        f"---\n{EXAMPLE}...\n".encode(),
        f"# Ünïcode\n\n{EXAMPLE}\n\n".encode(),
    ],
)
def test_a_file_as_editors_save_it_is_the_same(saved):
    assert jobs(saved) == jobs(EXAMPLE)


def test_values_stay_as_they_were_typed():
    text = "jobs: {a: {matrix: {n: [18, 3.9, no, 010]}, env: {DEBUG: true, AT: 12:30, V: 1.50}, steps: [true]}}"
    found = jobs(text).jobs
    assert [job.env["MATRIX_N"] for job in found] == ["18", "3.9", "no", "010"]
    assert found[0].env.items() >= {"DEBUG": "true", "AT": "12:30", "V": "1.50"}.items()
    assert found[0].steps[0].run == "true"


def test_a_limit_may_be_a_switch():
    assert jobs("jobs: {a: {limits: {no_password: true}, steps: [x]}}").jobs[0].limits.no_password is True


def test_anchors_exclusions_and_single_values():
    text = """
    .usual: &usual {packages: make, steps: make, limits: {seconds: 30}}
    jobs:
      a: {<<: *usual, matrix: {os: [x, y], v: [1, 2]}, exclude: [{os: y, v: 1}]}
      b: {<<: *usual, needs: a, steps: [other]}
    """
    found = jobs(text).jobs
    assert [job.name for job in found] == ["a (x, 1)", "a (x, 2)", "a (y, 2)", "b"]
    assert (found[3].needs, found[3].steps[0].run, found[3].limits.seconds) == (["a"], "other", 30)


def test_a_matrix_value_is_never_put_into_a_command():
    (job,) = jobs("jobs: {a: {matrix: {v: ['$(x)']}, steps: ['echo {v}'], services: {s: 'run {v}'}}}").jobs
    assert (job.steps[0].run, job.services["s"].run) == ("echo {v}", "run {v}")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, 'it must begin with "jobs:"'),
        ("jobs:\n", 1, "jobs"),
        ("on: push\njobs:\n  a: {steps: x}", 1, 'unknown key "on"'),
        ("jobs:\n  a:\n    steps: x\n    need: b", 4, 'unknown key "need" (did you mean "needs"?)'),
        ("jobs:\n  a:\n    steps: x\n    cache:\n      path: [x]", 5, 'unknown key "path"'),
        ("jobs:\n  a:\n    packages: x", 2, "steps"),
        ("jobs:\n  a: {steps: x}\n  b:\n    steps: x\n    needs: [aa]", 5, 'Did you mean "a"?'),
        ("jobs:\n  a:\n    steps: x\n    needs: a", 4, "cycle: a needs a"),
        ("jobs:\n  a: {steps: x, needs: b}\n  b: {steps: x, needs: a}", 2, "cycle"),
        ("jobs:\n  a:\n    steps: x\n    matrix:\n      python:\n        - 3.9\n        - 3.10", 7, 'Write "3.10"'),
        (f"jobs:\n  a:\n    steps: x\n    matrix: {{n: {list(range(257))}}}", 4, "over 256 jobs"),
        ("jobs:\n" + "".join(f"  j{n}: {{steps: x}}\n" for n in range(257)), 258, "over 256 jobs"),
        ("jobs:\n  a:\n    steps: x\n    matrix:" + "".join(f"\n      k{n}: [a, b]" for n in range(60)), 4, "256"),
        (BOMB + "jobs: {a: {steps: x}}", 5, "aliases expand too far"),
        ("jobs: &a {a: *a}", 1, "aliases expand too far"),
        ("jobs: " + "[" * 5000, 1, "nested"),
        ("jobs:\n  a: {steps: x}\n  a: {steps: y}", 3, 'the key "a" is repeated'),
        ("jobs:\n\ta: {steps: x}", 2, "a tab"),
        ("jobs:\n  a:\n    steps:\n      - echo a: b", 4, "put it in quotes"),
        ("jobs:\n  a:\n    steps:\n      - !grep x", 4, "Put a value that begins with ! in quotes"),
        ("jobs: {a: {steps: !!python/object/apply:os.system [x]}}", 1, "YAML tag"),
        ("jobs:\n  a:\n    steps: x\n    artifacts: [../x]", 4, "inside the checkout"),
        ("jobs:\n  a:\n    steps: x\n    packages: ['https://example.org/x.conda']", 4, "conda-forge package"),
        ("jobs:\n  a:\n    steps: x # caf\xe9".encode("latin-1"), 3, "Save it as UTF-8"),
        ("#" * 200_000, 1, "larger than 128 KiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(text, line, cause):
    with pytest.raises(Refusal) as refusal:
        jobs(text)
    assert str(refusal.value).startswith(f"ci.yml, line {line}: ")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        (EXAMPLE, True),
        ("x-a: 1\njobs: {a: {steps: make, matrix: {n: [18, 20]}, env: {A: 1}, services: {s: x}}}", True),
        ("jobs: {a: {steps: x, cache: {paths: .venv}, limits: {seconds: 5}, image: 'python:{v}'}}", True),
        ("jobs: {a: {steps: x, need: b}}", False),
        ("jobs: {a: {packages: x}}", False),
        ("jobs: {a: {steps: [{command: x}]}}", False),
        ("jobs: {}", False),
    ],
)
def test_the_json_schema_tells_an_editor_the_same(text, is_valid):
    jsonschema.Draft202012Validator.check_schema(json_schema())
    assert jsonschema.Draft202012Validator(json_schema()).is_valid(yaml.safe_load(text)) == is_valid


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ("steps:\n      - ! grep -q secret file", "line 4: YAML would drop the !"),
        ("steps:\n      - run: ! test -e file", "line 4: YAML would drop the !"),
        ("steps: [a]\n    services: {db: {run: a, ready: ! false}}", "line 4: YAML would drop the !"),
        ("steps: [a]\n    env:\n      X: ${{ matrix.p }}", "does not fill in ${{ matrix.p }}"),
        ("steps: [a]\n    artifacts: ['out-${{github.sha}}']", "does not fill in ${{github.sha}}"),
        ("steps: [a]\n    matrix: {p: [a], include: [{p: b}]}", 'has no "include"'),
        ("steps: [a]\n    matrix: {p: [a, b], exclude: [{p: b}]}", 'Put it beside "matrix"'),
        ("steps: [a]\n---\njobs: {}", "line 4: a second document"),
    ],
)
def test_what_yaml_or_a_port_from_github_would_change_in_silence_is_refused(job, said):
    with pytest.raises(Refusal, match=re.escape(said)):
        jobs(f"jobs:\n  a:\n    {job}\n")


@pytest.mark.parametrize("step", ['"! grep a"', "|\n        ! grep a"])
def test_an_exclamation_mark_in_quotes_or_a_block_stays(step):
    (job,) = jobs(f"jobs:\n  a:\n    steps:\n      - {step}").jobs
    assert job.steps[0].run == "! grep a"


def test_an_alias_of_steps_stands_for_them():
    (job,) = jobs("x-setup: &setup [one, two]\njobs: {a: {steps: [*setup, three]}}").jobs
    assert [step.run for step in job.steps] == ["one", "two", "three"]
