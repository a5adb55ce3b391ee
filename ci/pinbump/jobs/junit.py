"""Reading and writing JUnit XML. docs/own-ci.md has the dialects and the limits."""

import ast
import codecs
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO
from xml.parsers import expat

from pinbump.model.outcomes import (
    OBSERVATION_PREFIX,
    OUTPUT_TYPE,
    CasePlace,
    Failure,
    FailureKind,
    Observed,
    Outcome,
    TestResult,
)
from pinbump.model.twins import name_twins
from pinbump.util import secrets
from pinbump.util.decoding import Encoding, detect_encoding

_FINAL = ("failure", "error")
_RERUN = ("rerunfailure", "rerunerror")
_FLAKY = ("flakyfailure", "flakyerror")
_FAILED_STATUS = frozenset(("fail", "failed", "failure", "error", "errored", "timeout", "crashed", "aborted"))
_SKIPPED_STATUS = frozenset(
    ("notrun", "disabled", "skip", "skipped", "suppressed", "ignored", "pending", "cancelled", "interrupted")
)
# Anchored at the start: an exception that tells of a child's death is no crash of the test's own process.
_CRASH = re.compile(
    r"""(?:failed\ on\ \w+\ with\ ")?(?:worker\ '?\w+'?\ crashed|crashed\ with|fatal\ python\ error
    |(?:exception:\ )?(?:segfault|segmentation\ fault|bus\ error|illegal(?:\ instruction)?$|numerical$)
    |(?:subprocess|child)\ (?:aborted|killed|terminated)|aborted(?:$|\ \(core)|test\ abort
    |sig(?:segv|abrt|bus|ill|fpe|kill)\b|exit(?:ed\ with\ error)?\ code\ (?:13[24-79]\b|0xc0)
    |(?:process\ )?(?:killed|terminated|aborted)\ (?:by|with)\ signal|the\ forked\ vm\ terminated
    |\S{1,300}:\ running\ the\ test\ crashed)""",
    re.I | re.X,
)
_CRASH_IN_OUTPUT = re.compile(r"Segmentation fault|core dumped|^terminate called|^Fatal Python error", re.M)
_BAZEL_FAILURE = re.compile(r"exited with error code|timed out")
# ctest fails the run for these, but writes them as skips.
_CTEST_FAILURES = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")

_PYTEST_NAMES = ("pytest", "pytest tests")  # of its suite, and of its root

KEPT_CHARS = 256 * 1024  # of a giant text, at each end
_CHUNK = 1024 * 1024

# XML cannot hold these even as references. They are spelt #x001B.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_PLAIN = re.compile(r"[ !#$%'-;=?-~]*")  # printable ASCII without " & < >
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_IN_ATTRIBUTE = {**_IN_TEXT, **str.maketrans({'"': "&quot;", "\n": "&#10;", "\t": "&#9;"})}

MAX_TAG_BYTES = 32 * 1024 * 1024  # expat holds a whole tag in memory, attributes included
MAX_DEPTH = 200

_OUTPUT = ("system-out", "system-err")
_WITH_TEXT = frozenset((*_FINAL, *_RERUN, *_FLAKY, *_OUTPUT, "skipped", "property"))
_Case = tuple[str, str, int]  # a classname, a name, and the number of their place in the file


class UnreadableJUnit(Exception):
    """The file gives no results at all. The message says why."""


def read_junit(path: Path) -> tuple[TestResult, ...]:
    """One result for each classname and name in each suite, in the order of first appearance."""
    reader = _Reader()
    try:
        with path.open("rb") as stream:
            reader.parse(_decoded(stream))
    except OSError as error:
        raise UnreadableJUnit(f"{path}: {error.strerror or error}") from error
    except UnreadableJUnit as error:
        raise UnreadableJUnit(f"{path}: {error}") from error
    return reader.results()


@dataclass(slots=True)
class _CaseDetails:
    """What the cases of one id hold. A plain pass, the common case, needs none."""

    failures: dict[str, list[Failure]] = field(default_factory=dict)  # by tag
    observed: dict[str, str] = field(default_factory=dict)
    skip_reason: str | None = None
    repeats: int = 0  # further cases with this id

    def tagged(self, tags: tuple[str, ...]) -> list[Failure]:
        return [failure for tag, failures in self.failures.items() if tag in tags for failure in failures]

    def result(
        self, classname: str, name: str, seconds: float, place: CasePlace, by_pytest: bool
    ) -> TestResult:
        """pytest writes an attempt that is retried as an empty case. Other runners merely repeat a name."""
        attempts = self.tagged(_RERUN + _FLAKY)
        failures = self.tagged(_FINAL)
        if failures or self.tagged(_RERUN) or any(attempt.crash for attempt in attempts):
            outcome = Outcome.FAILED
            failures = [*failures, *(each for each in attempts if each.crash)] if failures else attempts
        elif self.skip_reason is not None:
            outcome = Outcome.SKIPPED
        else:
            outcome, failures = (
                Outcome.FLAKY if attempts or (self.repeats and by_pytest) else Outcome.PASSED,
                attempts,
            )
        namesakes = range(2, self.repeats + 2) if outcome is Outcome.PASSED else ()
        return TestResult(
            classname,
            name,
            outcome=outcome,
            failures=tuple(failures),
            seconds=seconds,
            skip_reason=(self.skip_reason or "") if outcome is Outcome.SKIPPED else "",
            observations={name: _observed(value) for name, value in self.observed.items()},
            subtests={f"#{number}": Outcome.PASSED for number in namesakes},
            case_place=place,
        )


class _Reader:
    """Streams one file through expat, building no tree."""

    def __init__(self) -> None:
        self.seconds: dict[_Case, float] = {}
        self.details: dict[_Case, _CaseDetails] = {}
        self.by_pytest = False
        self.places: list[CasePlace] = []
        self.suites: list[dict[str, int]] = [{}]  # for each open one, its places' numbers by a case's `file`
        self.open: list[tuple[str, dict[str, str]]] = []
        self.cases: list[_Case] = []  # the open ones
        self.texts: list[tuple[int, _BoundedText]] = []  # the open ones, each with its depth
        self.output: dict[int, str] = {}  # the tail of what an open element printed, by its depth
        self.without_text: dict[
            int, list[tuple[list[Failure], int]]
        ] = {}  # failures that wait for that output
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.buffer_size = 64 * 1024
        self.parser.StartElementHandler = self._root
        self.parser.EndElementHandler = self._end
        self.parser.StartDoctypeDeclHandler = self._doctype

    def parse(self, pieces: Iterable[str]) -> None:
        fed = blank_lines = 0
        try:
            for piece in pieces:
                if not fed:  # templates leave blank lines before the declaration
                    blank_lines += piece.count("\n")
                    piece = piece.lstrip("\ufeff \t\r\n")
                    blank_lines -= piece.count("\n")
                self.parser.Parse(piece, False)
                fed += len(piece) if piece.isascii() else len(piece.encode())
                if fed - self.parser.CurrentByteIndex > MAX_TAG_BYTES:
                    raise self._refusal(f"one tag is larger than {MAX_TAG_BYTES >> 20} MiB")
        except expat.ExpatError as error:
            line, why = error.lineno + blank_lines, expat.ErrorString(error.code)
            raise UnreadableJUnit(f"line {line}: not well-formed XML: {why}") from None
        except UnicodeError:
            raise self._refusal("the text holds an invalid character") from None
        if not fed:
            raise UnreadableJUnit("the file is empty")
        try:
            self.parser.Parse("", True)
        except expat.ExpatError as error:
            line = error.lineno + blank_lines
            raise UnreadableJUnit(f"line {line}: not well-formed XML: the file is truncated") from None

    def results(self) -> tuple[TestResult, ...]:
        details, places, passed = self.details, self.places, Outcome.PASSED
        tests = []
        for key, seconds in self.seconds.items():
            classname, name, place = key
            if key in details:
                tests.append(details[key].result(classname, name, seconds, places[place], self.by_pytest))
            else:
                tests.append(TestResult(classname, name, passed, (), seconds, case_place=places[place]))
        return name_twins(tuple(tests))[0] if len(places) > 1 else tuple(tests)

    def _place(self, source: str) -> int:
        numbers = self.suites[-1]
        if source not in numbers:
            suites = [attributes for tag, attributes in self.open if tag == "testsuite"]
            names = " > ".join(suite.get("name", "") for suite in suites)
            numbers[source] = len(self.places)
            self.places.append(CasePlace(names, source or (suites[-1].get("file", "") if suites else "")))
        return numbers[source]

    def _refusal(self, why: str) -> UnreadableJUnit:
        return UnreadableJUnit(f"line {self.parser.CurrentLineNumber}: {why}")

    def _doctype(self, _name: str, _system: str | None, _public: str | None, declares: int) -> None:
        if declares:
            raise self._refusal("the DOCTYPE declares entities or defaults, which JUnit XML never needs")

    def _root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2].lower() not in ("testsuites", "testsuite"):
            raise self._refusal(f"not JUnit XML: the root is <{tag[:80]}>, not <testsuites> or <testsuite>")
        self.parser.StartElementHandler = self._start
        self._start(tag, attributes)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag != "testcase":
            tag = tag.rpartition(":")[2].lower()
        self.open.append((tag, attributes))
        if len(self.open) > MAX_DEPTH:
            raise self._refusal(f"elements nest more than {MAX_DEPTH} deep")
        if tag == "testcase":
            place = self._place(attributes.get("file", ""))
            key = (attributes.get("classname", ""), attributes.get("name", ""), place)
            self.cases.append(key)
            if key in self.seconds:
                self._details(key).repeats += 1
                self.by_pytest |= any(each.get("name") in _PYTEST_NAMES for _, each in self.open[:-1])
            self.seconds[key] = self.seconds.get(key, 0.0) + _seconds_in(attributes.get("time", "0"))
        elif tag == "testsuite":
            self.suites.append({})
        elif tag in _WITH_TEXT:
            self.texts.append((len(self.open), _BoundedText()))
            self.parser.CharacterDataHandler = self.texts[-1][1].add

    def _end(self, _tag: str) -> None:
        depth = len(self.open)
        tag, attributes = self.open.pop()
        if tag == "testcase":
            key = self.cases.pop()
            if "status" in attributes or "result" in attributes:
                self._status(key, attributes, depth)
        elif tag == "testsuite":
            self.suites.pop()
        elif tag in _WITH_TEXT:
            text = str(self.texts.pop()[1])
            self.parser.CharacterDataHandler = self.texts[-1][1].add if self.texts else None
            self._element(tag, attributes, secrets.mask(text), depth - 1)
        if self.output or self.without_text:
            self._use_output_as_text(depth)

    def _details(self, key: _Case) -> _CaseDetails:
        return self.details.get(key) or self.details.setdefault(key, _CaseDetails())

    def _status(self, key: _Case, attributes: dict[str, str], depth: int) -> None:
        for word in (attributes.get("status", "").lower(), attributes.get("result", "").lower()):
            if word in _FAILED_STATUS and not self._details(key).tagged(_FINAL):
                self._fail(
                    key, "failure", Failure(f"status: {word}", kind=_kind_of(crash=word == "crashed")), depth
                )
            elif word in _SKIPPED_STATUS and self._details(key).skip_reason is None:
                self._details(key).skip_reason = word

    def _element(self, tag: str, attributes: dict[str, str], text: str, parent: int) -> None:
        message = str(_BoundedText(secrets.mask(attributes.get("message", ""))))
        if tag == "skipped" and message in _CTEST_FAILURES:
            tag = "error"
        if tag in _OUTPUT:
            if text.strip():
                self.output[parent] = f"{self.output.get(parent, '')}\n{_tail_of(text)}"[-KEPT_CHARS:]
        elif tag not in ("skipped", "property"):
            kind = attributes.get("type", "")
            crash = bool(_CRASH.match(message or text.lstrip()) or _CRASH.match(kind))
            failure = Failure(message, text, kind, _kind_of(crash=crash))
            self._fail(self.cases[-1] if self.cases else self._suite_as_test(), tag, failure, parent)
        elif self.cases and tag == "skipped":
            self._details(self.cases[-1]).skip_reason = message or text.strip()
        elif self.cases and (name := attributes.get("name", "")).startswith(OBSERVATION_PREFIX):
            self._details(self.cases[-1]).observed[name.removeprefix(OBSERVATION_PREFIX)] = secrets.mask(
                attributes.get("value", text)
            )

    def _suite_as_test(self) -> _Case:
        """Make a test for a failure outside any case. Its classname keeps it apart from real tests."""
        suite = next((attributes["name"] for _, attributes in self.open[::-1] if attributes.get("name")), "")
        key = (suite or "testsuite", "(suite)", self._place(""))
        self.seconds.setdefault(key, 0.0)
        return key

    def _fail(self, key: _Case, tag: str, failure: Failure, parent: int) -> None:
        failures = self._details(key).failures.setdefault(tag, [])
        if not failure.text.strip():
            self.without_text.setdefault(parent, []).append((failures, len(failures)))
        failures.append(failure)

    def _use_output_as_text(self, depth: int) -> None:
        """Give failures with no text the output: ctest has it in the case, and Bazel in the suite."""
        output, waiting = self.output.pop(depth, "").strip(), self.without_text.pop(depth, [])
        for failures, at in waiting:
            failure = failures[at]
            if output and not failure.type:
                crash = failure.crash or bool(_CRASH_IN_OUTPUT.search(output[-4096:]))
                failures[at] = replace(failure, text=output, type=OUTPUT_TYPE, kind=_kind_of(crash=crash))
            elif output:
                failures[at] = replace(failure, text=output)
            elif _BAZEL_FAILURE.match(failure.message):
                self.without_text.setdefault(depth - 1, []).append((failures, at))


def _kind_of(*, crash: bool) -> FailureKind:
    return FailureKind.CRASH if crash else FailureKind.ERROR


def _seconds_in(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:  # Surefire writes 1,234.5, and some locales 0,25
        plain = text.replace(",", "" if "." in text else ".")
        return _seconds_in(plain) if plain != text else 0.0
    return seconds if 0 <= seconds < math.inf else 0.0


def _observed(text: str) -> Observed:
    parsers = (json.loads, ast.literal_eval) if text.startswith(("[", "(")) else (json.loads,)
    for parse in parsers:
        try:
            value = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | tuple):
            return tuple(map(str, value))
        return value if isinstance(value, str | int | float) and not isinstance(value, bool) else text
    return float(text) if text in ("nan", "inf", "-inf") else text


def _decoded(stream: BinaryIO) -> Iterator[str]:
    """The file's text in pieces. Decoded here because expat knows only four encodings."""
    chunk = stream.read(_CHUNK)
    detected = detect_encoding(chunk)
    chunk, encoding = chunk.removeprefix(detected.mark), detected.name
    if detected == Encoding("utf-8"):  # legible as ASCII, so the file may name its encoding
        declared = re.match(rb"""\s*<\?xml[^>]{0,99}?encoding\s*=\s*["']([\w.-]+)""", chunk)
        encoding = declared[1].decode() if declared else "utf-8"
        if encoding.lower().startswith(("utf-16", "utf-32")):  # it was legible as ASCII, so that is untrue
            encoding = "utf-8"
    try:
        b"<".decode(encoding, "ignore")  # refuses codecs that are not text, such as zlib
        decoder = codecs.getincrementaldecoder(encoding)()
    except (LookupError, UnicodeError):
        raise UnreadableJUnit(f"line 1: unknown encoding {encoding!r}") from None
    line = 1
    while chunk:
        following = stream.read(_CHUNK)
        try:
            text = decoder.decode(chunk, not following)
        except UnicodeError as error:
            line += chunk.count(b"\n", 0, getattr(error, "start", 0))
            raise UnreadableJUnit(f"line {line}: the text is not valid {encoding}") from None
        yield text
        line += text.count("\n")
        chunk = following


class _BoundedText:
    """Gathers text, keeping both ends of a giant one and a checksum of the rest."""

    def __init__(self, start: str = "") -> None:
        self.kept, self.left_out, self.checksum = start, 0, 0

    def add(self, text: str) -> None:
        self.kept += text
        if len(self.kept) > 4 * KEPT_CHARS:
            self._cut()

    def _cut(self) -> None:
        middle = self.kept[KEPT_CHARS:-KEPT_CHARS]
        self.left_out += len(middle)
        self.checksum = zlib.crc32(middle.encode(errors="replace"), self.checksum)
        self.kept = self.kept[:KEPT_CHARS] + self.kept[-KEPT_CHARS:]

    def __str__(self) -> str:
        if not self.left_out and len(self.kept) < 3 * KEPT_CHARS:
            return self.kept
        self._cut()
        gap = f"\n[{self.left_out} characters left out, checksum {self.checksum}]\n"
        return self.kept[:KEPT_CHARS] + gap + self.kept[KEPT_CHARS:]


def _tail_of(text: str) -> str:
    """The end of a test's output, from the start of a line."""
    tail = text[-KEPT_CHARS // 4 :]
    return tail if tail == text else tail.partition("\n")[2] or tail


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
    for failure in test.failures or (
        (Failure("failed"),) if test.outcome in (Outcome.FAILED, Outcome.FLAKY) else ()
    ):
        body += _tag(tag, _escape(failure.text, _IN_TEXT), message=failure.message, type=failure.type)
    if test.outcome is Outcome.SKIPPED:
        body += _tag("skipped", message=test.skip_reason)
    return _tag("testcase", body, classname=test.classname, name=test.name, time=test.seconds) + "\n"
