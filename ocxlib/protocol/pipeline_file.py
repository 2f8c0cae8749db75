"""A pipeline's YAML file: its schema, and the jobs that it stands for."""

import difflib
import math
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from . import job_planner
from .caches import Cache
from .constants import JOBS
from .jobs import Job, Jobs
from .pages import Glob, Image
from .planner import ActivePattern, Plan, Refusal
from .schemas import Invalid, Limits, Name, PatternName, StrictSchema, Variable, must
from .strict_yaml import BadYaml, Document, Number
from .toolchains import Packages

Item = TypeVar("Item")
_STEP_BYTES = 64 << 10
_ALL_JOBS_BYTES = 4 << 20
_COMBINATIONS = 16 * JOBS
_FILLED = ("packages", "image", "labels", "env", "cache", "reports", "artifacts")
"""The keys in which {NAME} stands for a matrix value. No shell reads any of them."""
_IN_MATRIX = {"exclude": 'Put it beside "matrix"', "include": "Add the values to its lists, or write another job"}
_EXPRESSION = re.compile(r"\$\{\{\s*(matrix|secrets|github|env|vars|inputs|runner|needs)\.[\w.-]{1,60}\s*\}\}")


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _flattened(given: Any) -> Any:
    """An alias of a list of steps stands for those steps."""
    if not isinstance(given, list):
        return given
    return [step for each in given for step in (each if isinstance(each, list) else [each])]


def _as_run(given: Any) -> Any:
    return {"run": given} if isinstance(given, str) else given


def _unshortened(given: Any) -> Any:
    if isinstance(given, Number) and re.fullmatch(r"\d*\.\d+0", given):
        raise ValueError(f'is {given}, which YAML reads as the number {float(given)}. Write "{given}", in quotes')
    return given


def _with_numbers(given: Any) -> Any:
    """The reader leaves every value as text."""
    if not isinstance(given, dict):
        return given
    numbers = {
        key: (float if "." in value else int)(value)
        for key, value in given.items()
        if isinstance(value, str) and re.fullmatch(r"\d{1,12}(\.\d{1,6})?", value)
    }
    switches = {key: value == "true" for key, value in given.items() if value in ("true", "false")}
    return given | numbers | switches | ({"network": _listed(given["network"])} if "network" in given else {})


Several = Annotated[list[Item], BeforeValidator(_listed)]
Key = Annotated[
    str, must(re.compile(r"[A-Za-z0-9][\w-]{0,39}", re.ASCII).fullmatch, "may have up to 40 letters, digits and dashes")
]
Script = Annotated[
    str,
    must(str.strip, "is empty"),
    must(lambda text: len(text.encode()) <= _STEP_BYTES, f"is longer than {_STEP_BYTES >> 10} KiB. Move it to a file"),
]
Value = Annotated[
    str,
    BeforeValidator(_unshortened),
    must(lambda value: len(value) <= 100 and value.isprintable(), "must be one line of up to 100 characters"),
]
Inside = Annotated[
    Glob, must(lambda glob: not re.search(r"^(~|/(?!src/))|(^|/)\.\.(/|$)", glob), "must lie inside the checkout")
]


class StepEntry(StrictSchema):
    run: Script
    """What a shell runs."""
    name: Value = ""
    """Its title. By default its first line."""
    skip_if_cached: Annotated[bool, Field(strict=False)] = False  # the reader leaves it as text
    """For a step that only fills the cache: it is skipped when the cache was restored."""


class ServiceEntry(StrictSchema):
    run: Script
    """What a shell runs, in the job's own container."""
    ready: str = ""
    """A command that succeeds once the service can be used."""


class JobEntry(StrictSchema):
    steps: Annotated[
        Several[Annotated[StepEntry, BeforeValidator(_as_run)]],
        BeforeValidator(_flattened),
        must(lambda steps: 0 < len(steps) <= 200, "must have 1 to 200 steps"),
    ]
    """Shell commands, each as text, or as `run` with a `name` or `skip_if_cached`. A failure ends the job."""
    needs: Several[Key] = []
    """The jobs that must succeed first. It finds their artifacts at the same paths."""
    matrix: dict[Key, Annotated[Several[Value], must(bool, "has no value")]] = {}
    """Lists of values. The job runs once for each combination, with each value in `MATRIX_NAME`."""
    exclude: list[dict[Key, Value]] = []
    """Combinations of the matrix to leave out."""
    packages: Annotated[Packages, BeforeValidator(_listed)] = []
    """Packages from conda-forge, beside the pattern's. One replaces the pattern's of the same name."""
    image: Image | None = None
    """An OCI image, in place of the pattern's. Its registry must be in the job's network, unless it is `localhost`."""
    env: dict[Variable, str] = {}
    """Variables, beside the pattern's. The pattern's own cannot be replaced."""
    cache: Cache | None = None
    """The `paths` to keep on the node, and the files whose contents are their `key`."""
    services: Annotated[dict[Key, Annotated[ServiceEntry, BeforeValidator(_as_run)]], Field(max_length=20)] = {}
    """Programs that run beside the steps, each with `run` and `ready`."""
    reports: Several[Inside] = []
    """JUnit XML files, as paths or globs."""
    artifacts: Several[Inside] = []
    """Files and folders to store, as paths or globs."""
    labels: Several[Name] = []
    """What a node must offer, beside the pattern's labels."""
    limits: Annotated[Limits, BeforeValidator(_with_numbers)] = Limits()
    """Limits that are tighter than the pattern's."""
    pattern: PatternName | None = None
    """Another pattern, with whose secrets, network and limits it runs. That one must list this one in `jobs_of`."""

    @model_validator(mode="before")
    @classmethod
    def _cache_may_name_one(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(cache := fields.get("cache"), dict):
            return fields | {"cache": {key: _listed(value) for key, value in cache.items()}}
        return fields


class _Matrix(StrictSchema):
    matrix: dict[Key, Annotated[Several[Value], must(bool, "has no value")]] = {}
    exclude: list[dict[Key, Value]] = []


class _Outline(StrictSchema):
    jobs: Annotated[dict[Key, dict[str, Any]], must(bool, "is empty, and must have a job")]


class PipelineFile:
    """Raises Refusal, with the line and the cause."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        try:
            self._document = Document(content)
        except BadYaml as error:
            raise self._refusal(error.line, error.cause) from error
        top = self._document.value
        if not isinstance(top, dict):
            raise self._refusal(1, 'it must begin with "jobs:"')
        try:
            entries = _Outline.read({key: value for key, value in top.items() if not key.startswith(("x-", "."))}).jobs
        except Invalid as error:
            raise self._invalid("", error) from error
        found, size = [], 0
        for group, fields in entries.items():
            for job in self._jobs_of(group, fields):
                found.append(job)
                size += len(job.model_dump_json())
                if len(found) > JOBS or size > _ALL_JOBS_BYTES:
                    what = f"over {JOBS} jobs" if len(found) > JOBS else f"over {_ALL_JOBS_BYTES >> 20} MiB of jobs"
                    raise self._error(group, "matrix", f"it makes {what}. Use a smaller matrix, or fewer jobs")
        self.jobs = Jobs(jobs=found)
        self._check_needs({job.group: job.needs for job in found})

    def planned(self, pipeline: Plan, job: Job, lender: ActivePattern | None) -> Plan:
        """Raises Refusal, with the line, if the job asks for more than its pattern allows."""
        try:
            return job_planner.plan(pipeline, job, lender, {})
        except job_planner.Unfit as error:
            raise self._error(job.group, error.key, str(error)) from error

    def _error(self, group: str, key: str, cause: str) -> Refusal:
        return self._refusal(self._document.line_of(f"jobs.{group}.{key}"), cause)

    def _refusal(self, line: int, cause: str) -> Refusal:
        return Refusal(f"{self.path}, line {line}: {cause}{'.' * (not cause.endswith(('.', '?')))}")

    def _invalid(self, within: str, error: Invalid) -> Refusal:
        line = self._document.line_of(".".join(filter(None, (within, error.path, error.key))))
        subject = f'the job "{within.removeprefix("jobs.")}"' if within else "the file"
        words = {"the block": subject, "an object in braces": "a mapping", " in square brackets": ""}
        cause = re.sub("|".join(words), lambda found: words[found[0]], str(error))
        if re.fullmatch(r"steps\.\d+", error.path) and error.key:  # `- echo a: b` is a mapping
            cause += '. If that is a command with ": " in it, put it in quotes'
        return self._refusal(line, cause)

    def _jobs_of(self, group: str, fields: dict[str, Any]) -> Iterator[Job]:
        self._refuse_other_dialects(group, fields)
        try:
            for values in self._combinations(group, fields):
                entry = JobEntry.read(fields | {key: _filled(fields.get(key), values) for key in _FILLED})
                given = entry.model_dump(mode="json", exclude_unset=True, exclude={"matrix", "exclude"})
                name = f"{group} ({', '.join(values.values())})" if values else group
                env = entry.env | {_variable(key): value for key, value in values.items()}
                yield Job.read(given | {"name": name, "group": group, "env": env})
        except Invalid as error:
            raise self._invalid(f"jobs.{group}", error) from error

    def _refuse_other_dialects(self, group: str, fields: dict[str, Any]) -> None:
        """What people bring along from GitHub's workflows, and what would be misread or passed on as it is."""
        for key, advice in _IN_MATRIX.items():
            listed = fields["matrix"].get(key) if isinstance(fields.get("matrix"), dict) else None
            if isinstance(listed, list) and any(isinstance(each, dict) for each in listed):
                raise self._error(group, f"matrix.{key}", f'a matrix has no "{key}". {advice}')
        for key in _FILLED:
            if found := _EXPRESSION.search(str(fields.get(key))):
                advice = 'Write {NAME} for a matrix value, and name a secret in the pattern\'s "secrets"'
                raise self._error(group, key, f"OCX does not fill in {found[0]}. {advice}")

    def _combinations(self, group: str, fields: dict[str, Any]) -> list[dict[str, str]]:
        given = _Matrix.read({key: fields.get(key) for key in _Matrix.model_fields})
        matrix = {key: list(dict.fromkeys(values)) for key, values in given.matrix.items()}
        count = math.prod(map(len, matrix.values()))
        if count > (_COMBINATIONS if given.exclude else JOBS) or len(given.exclude) > JOBS:
            raise self._error(group, "matrix", f"it makes over {JOBS} jobs. Use a smaller matrix")
        if len(set(map(_variable, matrix))) < len(matrix):
            raise self._error(group, "matrix", "two of its keys give the same variable. Rename one")
        for number, excluded in enumerate(given.exclude):
            if not excluded or any(value not in matrix.get(key, ()) for key, value in excluded.items()):
                raise self._error(group, f"exclude.{number}", '"exclude" names no combination of the matrix')
        every = (dict(zip(matrix, values, strict=True)) for values in product(*matrix.values()))
        kept = [each for each in every if not any(excluded.items() <= each.items() for excluded in given.exclude)]
        if not kept:
            raise self._error(group, "exclude", '"exclude" leaves no combination of the matrix')
        if len({", ".join(each.values()) for each in kept}) < len(kept):
            raise self._error(group, "matrix", "two combinations give the same name. Take the comma out of a value")
        return kept

    def _check_needs(self, needs: dict[str, list[str]]) -> None:
        for group, needed in needs.items():
            for unknown in (each for each in needed if each not in needs):
                hint = "".join(f'. Did you mean "{each}"?' for each in difflib.get_close_matches(unknown, needs, 1))
                raise self._error(group, "needs", f'"{group}" needs "{unknown}", which is no job{hint}')
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise self._error(cycle[0], "needs", f"the jobs form a cycle: {' needs '.join(cycle)}") from error


def _variable(key: str) -> str:
    return "MATRIX_" + key.upper().replace("-", "_")


def _filled(value: Any, values: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(each, values) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, values) for each in value]
    if isinstance(value, str):
        return re.sub(r"\{([\w-]+)\}", lambda found: values.get(found[1], found[0]), value)
    return value


def json_schema() -> dict[str, Any]:
    """For editors, which read YAML's own types, and see the short forms and {NAME} as they are typed."""
    job = TypeAdapter(JobEntry).json_schema()
    definitions = job.pop("$defs")
    scalar = {"type": ["string", "number", "boolean"]}

    def widened(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(widened, node))
        if not isinstance(node, dict):
            return node
        node = {key: widened(each) for key, each in node.items()}
        if node.get("type") == "string":
            return node | scalar
        is_command = node.get("$ref", "").endswith(("StepEntry", "ServiceEntry"))
        is_list = node.get("type") == "array" and node["items"].get("type") != "object"
        return {"anyOf": [node, scalar]} if is_command or is_list else node

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An OCX pipeline",
        "type": "object",
        "required": ["jobs"],
        "properties": {"jobs": {"type": "object", "minProperties": 1, "additionalProperties": widened(job)}},
        "patternProperties": {r"^(x-|\.)": {}},
        "additionalProperties": False,
        "$defs": widened(definitions),
    }
