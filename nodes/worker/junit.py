"""Read a job's JUnit reports. Only the counts and the failures leave the node."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import ElementTree, ParseError, fromstring

import junitparser
from junitparser.junitparser import FinalResult

from ocxlib.archives import Entry
from ocxlib.protocol import reports, terminal
from ocxlib.protocol.constants import KEPT_BYTES
from ocxlib.protocol.messages import CaseCounts
from ocxlib.protocol.strict_json import storable
from ocxlib.sandbox.masking import Mask
from ocxlib.sandbox.workspace import Workspace

from . import kept_files

_NAME, _MESSAGE, _TEXT = 500, 1000, 8000
# GoogleTest and CTest may say it only in an attribute.
_STATUSES: dict[str, type[FinalResult]] = dict.fromkeys(("notrun", "disabled", "skipped"), junitparser.Skipped)
_STATUSES |= dict.fromkeys(("fail", "failed", "error"), junitparser.Failure)
# XML forbids colours and other controls, raw or escaped. Mocha, Jest and Bats pass on those of a test's output.
_CONTROL = re.compile(
    rb"(?:\x1b|&#0*27;|&#x0*1b;)\[[\d;?]*[a-z]"
    rb"|[\x00-\x08\x0b\x0c\x0e-\x1f]|&#0*(?:[0-8]|1[124-9]|2\d|3[01]);|&#x0*(?:[0-8bcef]|1[\da-f]);",
    re.I,
)


def read(workspace: Workspace, globs: list[str], mask: Mask) -> tuple[CaseCounts | None, bytes, str]:
    """The counts, the file of the failures, and a note. Call it only once the container is gone."""
    entries, _, unmatched = kept_files.matching(workspace, globs)
    entries = [entry for entry in entries if entry.mode != "l"]
    notes = [f'No file matches {kept_files.listed(unmatched, mask)} in "reports".'] * bool(unmatched)
    if sum(entry.size for entry in entries) > KEPT_BYTES:
        return None, b"", f'Its reports are larger than {KEPT_BYTES >> 20} MiB, so none was read. Narrow "reports".'
    counts, failures, unread, cause = Counter[str](), list[reports.Failure](), [], ""
    for entry in entries:
        try:
            cases = list(_cases(entry))
        except (ParseError, junitparser.JUnitXmlError, ValueError, LookupError, RecursionError, OSError) as error:
            unread.append(entry.name)
            cause = cause or mask.hide_in(storable(str(error)))[:100]
            continue
        for name, results in cases:
            bad = [each for each in results if not isinstance(each, junitparser.Skipped)]
            counts["failed" if bad else "skipped" if results else "passed"] += 1
            if bad and len(failures) < reports.NAMED:
                failures.append(_failure(name, bad[0], mask, is_quoted=len(failures) < reports.QUOTED))
    notes += [f"{kept_files.listed(unread, mask)} could not be read as JUnit XML ({cause.rstrip('.')})."] * bool(unread)
    if len(unread) == len(entries):
        return None, b"", " ".join(notes)
    file = reports.Failures(failures=failures).model_dump_json(indent=1, exclude_defaults=True) if failures else ""
    tests = CaseCounts(passed=counts["passed"], failed=counts["failed"], skipped=counts["skipped"])
    return tests, file.encode(), " ".join(notes)


def _cases(entry: Entry) -> Iterator[tuple[str, list[FinalResult]]]:
    """Each one's name, and what kept it from passing."""
    with entry.open() as file:
        # Left to itself, junitparser takes lxml if that is installed, whose errors and entities differ.
        report = junitparser.JUnitXml.fromfile(file, parse_func=_parse)
    beside = report.iterchildren(junitparser.TestCase)  # type: ignore[no-untyped-call]  # as Node's own runner has them
    for suite, case in [*((None, each) for each in beside), *_in_suites(report)]:
        by_status = _STATUSES.get(case._elem.get("status", "").lower())
        results = case.result or ([by_status()] if by_status else [])
        yield " ".join(filter(None, (case.classname or suite, case.name))) or "(no name)", results
    for each in report:  # one that could not be loaded has no cases
        children: Any = each.iterchildren
        if errors := [*children(junitparser.Error), *children(junitparser.Failure)]:
            yield each.name or "(no name)", errors


def _parse(file: IO[bytes]) -> ElementTree:
    content = file.read()
    is_utf16 = b"\0" in content[:4]  # there such a byte is half of a letter
    root = fromstring(content if is_utf16 else _CONTROL.sub(b"", content))
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # junitparser knows no namespaces
    return ElementTree(root)


def _in_suites(report: junitparser.JUnitXml) -> Iterator[tuple[str | None, junitparser.TestCase]]:
    return ((suite.name, case) for suite in report for case in suite)


def _failure(name: str, result: FinalResult, mask: Mask, is_quoted: bool) -> reports.Failure:
    def shown(text: str | None, most: int) -> str:
        """It is masked before it is shortened, which could cut a secret in two."""
        whole = mask.hide_in(terminal.plain(storable(text or "")).strip("\n"))
        return whole if len(whole) <= most else f"{whole[: most // 2]} [...] {whole[-most // 2 :]}"

    if not is_quoted:
        return reports.Failure(test=shown(name, _NAME))
    return reports.Failure(
        test=shown(name, _NAME), message=shown(result.message, _MESSAGE), text=shown(result.text, _TEXT)
    )
