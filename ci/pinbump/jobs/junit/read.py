"""Reading JUnit XML as a stream. docs/causes.md lists the limits."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from xml.parsers import expat

from pinbump.jobs.junit.dialects import (
    BAZEL_FAILURE,
    CRASH,
    CRASH_IN_OUTPUT,
    CTEST_FAILURES,
    FAILED_STATUS,
    FINAL,
    FLAKY,
    RERUN,
    SKIPPED_STATUS,
    CaseDetails,
    kind_of,
    seconds_in,
)
from pinbump.jobs.junit.text import KEPT_CHARS, BoundedText, UnreadableJUnit, decoded, tail_of
from pinbump.model.outcomes import (
    OBSERVATION_PREFIX,
    OUTPUT_TYPE,
    CasePlace,
    Failure,
    Outcome,
    TestResult,
)
from pinbump.model.twins import name_twins

MAX_TAG_BYTES = 32 * 1024 * 1024  # expat holds a whole tag in memory, attributes included
MAX_DEPTH = 200

_OUTPUT = ("system-out", "system-err")
_WITH_TEXT = frozenset((*FINAL, *RERUN, *FLAKY, *_OUTPUT, "skipped", "property"))
_Case = tuple[str, str, int]  # a classname, a name, and the number of their place in the file


def read_junit(path: Path) -> tuple[TestResult, ...]:
    """One result for each classname and name in each suite, in the order of first appearance."""
    reader = _Reader()
    try:
        with path.open("rb") as stream:
            reader.parse(decoded(stream))
    except OSError as error:
        raise UnreadableJUnit(f"{path}: {error.strerror or error}") from error
    except UnreadableJUnit as error:
        raise UnreadableJUnit(f"{path}: {error}") from error
    return reader.results()


class _Reader:
    """Streams one file through expat, building no tree."""

    def __init__(self) -> None:
        self.seconds: dict[_Case, float] = {}
        self.details: dict[_Case, CaseDetails] = {}
        self.places: list[CasePlace] = []
        self.suites: list[dict[str, int]] = [{}]  # for each open one, its places' numbers by a case's `file`
        self.open: list[tuple[str, dict[str, str]]] = []
        self.cases: list[_Case] = []  # the open ones
        self.texts: list[tuple[int, BoundedText]] = []  # the open ones, each with its depth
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
                tests.append(details[key].result(classname, name, seconds, places[place]))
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
            key = (
                attributes.get("classname", ""),
                attributes.get("name", ""),
                self._place(attributes.get("file", "")),
            )
            self.cases.append(key)
            if key in self.seconds:
                self._details(key).repeated = True
            self.seconds[key] = self.seconds.get(key, 0.0) + seconds_in(attributes.get("time", "0"))
        elif tag == "testsuite":
            self.suites.append({})
        elif tag in _WITH_TEXT:
            self.texts.append((len(self.open), BoundedText()))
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
            self._element(tag, attributes, text, depth - 1)
        if self.output or self.without_text:
            self._use_output_as_text(depth)

    def _details(self, key: _Case) -> CaseDetails:
        return self.details.get(key) or self.details.setdefault(key, CaseDetails())

    def _status(self, key: _Case, attributes: dict[str, str], depth: int) -> None:
        for word in (attributes.get("status", "").lower(), attributes.get("result", "").lower()):
            if word in FAILED_STATUS and not self._details(key).tagged(FINAL):
                self._fail(
                    key, "failure", Failure(f"status: {word}", kind=kind_of(crash=word == "crashed")), depth
                )
            elif word in SKIPPED_STATUS and self._details(key).skip_reason is None:
                self._details(key).skip_reason = word

    def _element(self, tag: str, attributes: dict[str, str], text: str, parent: int) -> None:
        message = str(BoundedText(attributes.get("message", "")))
        if tag == "skipped" and message in CTEST_FAILURES:
            tag = "error"
        if tag in _OUTPUT:
            if text.strip():
                self.output[parent] = f"{self.output.get(parent, '')}\n{tail_of(text)}"[-KEPT_CHARS:]
        elif tag not in ("skipped", "property"):
            kind = attributes.get("type", "")
            crash = bool(CRASH.match(message or text.lstrip()) or CRASH.match(kind))
            failure = Failure(message, text, kind, kind_of(crash=crash))
            self._fail(self.cases[-1] if self.cases else self._suite_as_test(), tag, failure, parent)
        elif self.cases and tag == "skipped":
            self._details(self.cases[-1]).skip_reason = message or text.strip()
        elif self.cases and (name := attributes.get("name", "")).startswith(OBSERVATION_PREFIX):
            self._details(self.cases[-1]).observed[name.removeprefix(OBSERVATION_PREFIX)] = attributes.get(
                "value", text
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
                crash = failure.crash or bool(CRASH_IN_OUTPUT.search(output[-4096:]))
                failures[at] = replace(failure, text=output, type=OUTPUT_TYPE, kind=kind_of(crash=crash))
            elif output:
                failures[at] = replace(failure, text=output)
            elif BAZEL_FAILURE.match(failure.message):
                self.without_text.setdefault(depth - 1, []).append((failures, at))
