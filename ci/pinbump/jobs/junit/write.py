"""Writing JUnit XML, for other tools. It does not say which subtest a failure belongs to."""

import json
import re
from collections.abc import Iterable

from pinbump.model.outcomes import OBSERVATION_PREFIX, Failure, Outcome, TestResult

# XML cannot hold these even as references. They are spelt #x001B.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_PLAIN = re.compile(r"[ !#$%'-;=?-~]*")  # printable ASCII without " & < >
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_IN_ATTRIBUTE = {**_IN_TEXT, **str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})}


def _escape(text: str, table: dict[int, str]) -> str:
    if _PLAIN.fullmatch(text):
        return text
    return _UNWRITABLE.sub(lambda match: f"#x{ord(match[0]):04X}", text).translate(table)


def _tag(tag: str, body: str = "", /, **attributes: object) -> str:
    pairs = ""
    for name, value in attributes.items():
        pairs += f' {name}="{_escape(str(value), _IN_ATTRIBUTE)}"'
    return f"<{tag}{pairs}>{body}</{tag}>" if body else f"<{tag}{pairs}/>"


def render_junit(suite: str, tests: Iterable[TestResult]) -> str:
    """A JUnit document, to be saved as UTF-8."""
    tests = tuple(tests)
    body = _tag(
        "testsuite",
        "\n" + "".join(map(_render_case, tests)),
        name=suite,
        tests=len(tests),
        failures=sum(test.outcome is Outcome.FAILED for test in tests),
        errors=0,
        skipped=sum(test.outcome is Outcome.SKIPPED for test in tests),
        time=f"{sum(test.seconds for test in tests):.3f}",
    )
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_tag("testsuites", body)}\n'


def _render_case(test: TestResult) -> str:
    listed = ""
    for name, value in test.observations.items():
        listed += _tag("property", name=OBSERVATION_PREFIX + name, value=json.dumps(value))
    body = _tag("properties", listed) if listed else ""
    tag = "flakyFailure" if test.outcome is Outcome.FLAKY else "failure"
    for failure in test.failures or ((Failure("failed"),) if test.outcome is Outcome.FAILED else ()):
        body += _tag(tag, _escape(failure.text, _IN_TEXT), message=failure.message, type=failure.type)
    if test.outcome is Outcome.SKIPPED:
        body += _tag("skipped", message=test.skip_reason)
    case = _tag("testcase", body, classname=test.classname, name=test.name, time=test.seconds) + "\n"
    if test.outcome is Outcome.FLAKY and not test.failures:  # as pytest-rerunfailures does: an empty attempt
        return _tag("testcase", classname=test.classname, name=test.name, time=0) + "\n" + case
    return case
