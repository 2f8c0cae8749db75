# OCX's own checks, for a project that hosts OCX. A container cannot start containers, so the tests that need one,
# or a running server, are left to scripts/test.
x-python: &python
  packages: [python=3.11, uv]
  env: {UV_LINK_MODE: copy}
  cache: {paths: [.venv], key: [uv.lock]}

jobs:
  lint:
    <<: *python
    steps:
      - uv sync --locked
      - ruff check .
      - ruff format --check .
      - djangofmt --quiet --check templates
      - lint-imports
  types:
    <<: *python
    steps: [uv sync --locked, mypy]
  test:
    <<: *python
    needs: [lint]
    matrix: {python: ["3.11", "3.13"]}
    packages: ["python={python}", uv, fossil]
    steps:
      - uv sync --locked
      - pytest --junitxml=report.xml tests/ocxlib/protocol tests/ocxlib/fossil tests/test_docs.py
    reports: [report.xml]
