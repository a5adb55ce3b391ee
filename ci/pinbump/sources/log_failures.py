"""The failures in one step of a log: its failed tests, the errors of its tools, and a crash."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from pinbump.causes.output import TAIL_CHARS, TRAILER, complaints_in, is_diagnostic, last_error
from pinbump.causes.terminal import indent_of
from pinbump.causes.tracebacks import CHAIN_LINK, NATIVE_START, exceptions_in
from pinbump.model.outcomes import OUTPUT_TYPE, Failure
from pinbump.model.results import crash_failure, own_failure
from pinbump.sources.log_text import ERROR_MARK, LogText
from pinbump.util.crashes import Crash, crash_of


class Logged(NamedTuple):
    at: int  # where its line starts
    test: str  # empty for an error outside any test
    failure: Failure
    end: int = 0  # of its own lines, if the lines before may be needed to tell it from another


_PYTEST_REPORT = re.compile(r"=+ (?:FAILURES|ERRORS) =+$")
PYTEST_TOTALS = re.compile(r"(?:=+ )?(?:\d+ \w+(?: \w+)?, )*\d+ \w+(?: \w+)? in \d[\d.]* ?s")
_PYTEST_HEADING = re.compile(r"^(?:_+ (?!_ )(.*\S) _+|=+ .* =+)$", re.M)
_PYTEST_PHASE = re.compile(r"^ERROR (?:at \w+ of|collecting) ")
_PYTEST_ASIDE = re.compile(r"\A\s*\[gw\d+\] .*|^-+ (?:Captured|generated xml|coverage:) (?s:.*)", re.M)
_DOCTEST_SOURCE = re.compile(r"^(?:\d{3,}|\?{3})(?: .*)?\n", re.M)
_NODE = r"[^\s:]+\.\w+(?:::[^\s\[]+(?:\[.*?\])?)"
_PYTEST_SUMMARY = re.compile(rf"(?:FAILED|ERROR) (?:\[[\d.]+s\] )?({_NODE}|\S+\.py)(?: - (.*))?$")
_PYTEST_PROGRESS = re.compile(
    rf"(?:\[gw\d+\] \[ *\d+%\] (?:FAILED|ERROR) ({_NODE})$|({_NODE}) (?:FAILED|ERROR)\b)"
)
_UNITTEST = re.compile(r"(?:FAIL|ERROR)(?: \[[\d.]+s\])?: (?:(\S+) \(([^\s()]+)\)(.*)|(.+))")
_UNITTEST_END = re.compile(r"^(?:={70}|-{70}\nRan \d+ test.*|Stdout:|Stderr:|-+ >> begin captured .*)$", re.M)
_GOOGLETEST = re.compile(r"\[  FAILED  \] ([\w/]+\.[\w/]+).* \(\d+ ms\)$")
_CTEST = re.compile(
    r" *\d+/\d+ Test +#\d+: (\S+) \.* *(?:\*\*\*|(?=\w+ \w+\*\*\*))(?!Skipped|Not Run \(D)(.*?) +[\d.]+ sec$"
)
_CTEST_END = re.compile(r"^ *(?:Start +\d+: |\d+/\d+ Test +#|\d+% tests passed)", re.M)
_HOOK = re.compile(r"(\S.*?)\.{3,}Failed$")
_HOOK_END = re.compile(r"^(?:.*\.{3}(?:\(.*\))?(?:Passed|Failed|Skipped)$|pre-commit hook\(s\)|##\[)", re.M)
_COVERAGE = "FAIL Required test coverage"
_LONGEST_REPORT = 100_000  # bytes, of one test of unittest or CTest

# A line that only repeats a script, or says that a command failed.
_NO_CAUSE = re.compile(
    r"""\++\ |\#\#\[|\[command\]|travis_\w+:|\s*\d+\ -\ \S+\ \([\w ]+\)
    |The\ following\ tests\ FAILED|FAILED\ \(\w+=\d
    |.{0,200}\b(?:exit(?:ed|ing)?\ (?:with\ )?(?:exit\ )?(?:code|status):?\ '?\d+'?\W*$
        |exited\ with\ \d+(?:\ during\ )?\.$
        |Executing\ the\ custom\ container|failed\ to\ run\ script\ step|script\ exited\ with\ code
        |did\ not\ run\ successfully|error\ while\ generating\ package)
    |nox\ >\ Session|Found\ \d+\ errors?\ in\ |info\ Visit\ """,
    re.I | re.X,
)
_ERROR_WORDS = (b"rror", b"Traceback (most", b"SUMMARY: ")
_RARE_ERROR_WORDS = (
    b"ndefined ",
    b"multiple def",
    b"ld: ",
    b"Exception",
    b"terminate called",
    b"***",
    b"not ok",
)
_CRASH = re.compile(
    r"(?:Fatal Python error: |^|\d+ )(Segmentation fault|Aborted|Bus error|Illegal instruction|Killed"
    r"|Floating.point exception)(?:$|:? \d+| +\(core dumped\)|  )",
    re.M,
)
_SIGNALS = {"S": "SIGSEGV", "A": "SIGABRT", "B": "SIGBUS", "I": "SIGILL", "K": "SIGKILL", "F": "SIGFPE"}
_DUMPED_FRAME = re.compile(r'File "[^"]*", line \d+ in (\w+)')
_LABELLED = re.compile(r"(?i)(?:error|fatal|E):|\u00d7 ")
_LAST_LINES = 30
_MOST_WRAPPERS = 3  # around one command, as of tox, make and Docker
_LINTED = re.compile(r"\S+:\d+:\d+: [A-Z]+\d+|\s*--> \S+:\d+|[Ww]ould reformat|--- \S")
AT_A_PLACE = re.compile(r"\S+[:(]\d+")
_SAYS_IT_FAILED = re.compile(
    r"(?i)\b(?:exit(?:ed|ing)?|non-?zero|return ?code|failed with)\b|\b(?:fail(?:ed|ure)|error \d+)\W*$"
)
_SAYS_WHY = re.compile(
    r"(?i)\b(?:not found|no (?:such|matching|solution|module)|does not exist|denied|invalid|unsupported"
    r"|missing|mismatch|conflict\w*|unknown|unrecogni[sz]ed|undefined|requires"
    r"|(?:cannot|could not|unable to) (?:find|open|locate|resolve|read|import|load|access|connect))\b"
)


def failed_tests(log: LogText, start: int, end: int) -> tuple[list[Logged], int]:
    """The tests of pytest, unittest, googletest, CTest and pre-commit that failed, and where they end."""
    found: list[Logged] = []
    named: dict[str, Logged] = {}  # pytest's lines that name a test, and give little or nothing of its error
    done = start
    places = {at for word in (b"FAIL", b"ERROR", b"***") for at in log.lines_with(word, start, end)}
    for at in sorted(places.union(log.lines_with(b"...Failed", max(start, end - TAIL_CHARS), end))):
        if at < done:
            continue
        line = log.line(at)
        if _PYTEST_REPORT.match(line):
            ends = (each for each in log.lines_with(b" in ", at, end) if PYTEST_TOTALS.match(log.line(each)))
            done = next(ends, end)
            found += _pytest_report(log, at, done)
        elif match := _PYTEST_SUMMARY.match(line):
            named[match[1]], done = Logged(at, match[1], Failure(match[2] or "")), log.after(at)
        elif match := _PYTEST_PROGRESS.match(line):
            named.setdefault(test := match[1] or match[2], Logged(at, test, Failure("")))
        elif (match := _UNITTEST.match(line)) and _is_unittests(log, at):
            text, done = _up_to(_UNITTEST_END, log, at, end)
            test = match[4] or f"{match[2].removesuffix(f'.{match[1]}')}::{match[1]}"
            failure = Failure("", text.partition("-" * 70)[2], subtest=(match[3] or "").strip())
            found.append(Logged(at, test, failure))
        elif match := _GOOGLETEST.match(line):
            began = max(log.data.rfind(b"[ RUN      ]", done, at), log.before(at, 200), done)
            failure = Failure("", log.text(log.after(began), at), OUTPUT_TYPE)
            found.append(Logged(at, match[1].replace(".", "::"), failure))
            done = log.after(at)
        elif match := _CTEST.match(line):
            text, ends_at = _up_to(_CTEST_END, log, at, end)
            if "[  FAILED  ]" not in text or match[2] != "Failed":  # or else googletest names each test
                said = "" if match[2] == "Failed" else match[2]
                found.append(Logged(at, match[1], Failure(said, text, OUTPUT_TYPE)))
                done = ends_at
        elif (match := _HOOK.match(line)) and log.line(log.after(at)).startswith("- hook id: "):
            text, done = _up_to(_HOOK_END, log, log.after(at), end)
            said = re.sub(r"(?m)^- (?:exit code|duration): .*\n", "", text).strip()
            found.append(Logged(at, match[1], own_failure(said, text) if said else Failure("")))
        elif line.startswith(_COVERAGE) and not found and not named:  # pytest's totals may say all passed
            found.append(Logged(at, "", own_failure(line)))
    reported = {each.test for each in found}
    found += [each for test, each in named.items() if reported.isdisjoint((test, _title_of(test)))]
    return found, done


def _is_unittests(log: LogText, at: int) -> bool:
    """Whether a line is the heading of a report. A test's docstring may follow it."""
    return log.line(log.before(at, 1)).endswith("=" * 70) and "-" * 70 in log.text(at, log.after(at, 6))


def _title_of(nodeid: str) -> str:
    """What pytest calls a test in the heading of its traceback."""
    name, bracket, parameters = (nodeid.partition("::")[2] or nodeid).partition("[")
    return name.replace("::", ".") + bracket + parameters


def _up_to(ending: re.Pattern[str], log: LogText, at: int, end: int) -> tuple[str, int]:
    """The text between a line and the next ending, and where that is."""
    start = log.after(at)
    for size in (_LONGEST_REPORT // 20, _LONGEST_REPORT):
        text = log.text(start, min(end, start + size))
        if found := ending.search(text):
            text = text[: found.start()]
            break
    return text, log.after(start, text.count("\n"))


def _pytest_report(log: LogText, start: int, end: int) -> list[Logged]:
    """Each traceback, under the test's id in the short summary. Both list the tests in one order."""
    text = log.text(start, end)
    summaries: dict[tuple[bool, str], list[re.Match[str]]] = {}
    for line in text.rpartition(" short test summary info ")[2].splitlines():
        if match := _PYTEST_SUMMARY.match(line):
            summaries.setdefault((line.startswith("ERROR"), _title_of(match[1])), []).append(match)
    found: list[Logged] = []
    doubtful: list[Logged] = []  # a test may print what looks like a heading
    at, counted = start, 0
    for heading, following in pairwise([*_PYTEST_HEADING.finditer(text), None]):
        if heading and heading[1]:
            at, counted = log.after(at, text.count("\n", counted, heading.start())), heading.start()
            title = _PYTEST_PHASE.sub("", heading[1]).removeprefix("[doctest] ")
            body = _PYTEST_ASIDE.sub(
                "", text[heading.end() : following.start() if following else None]
            ).strip("\n")
            body = _DOCTEST_SOURCE.sub("", body) if heading[1].startswith("[doctest] ") else body
            if listed := summaries.get((heading[1].startswith("ERROR "), title)):
                found.append(Logged(at, listed.pop(0)[1], Failure("", body)))
            else:
                (found if exceptions_in(body) else doubtful).append(Logged(at, title, Failure("", body)))
    for listed in summaries.values():
        found += [Logged(start, match[1], Failure(match[2] or "")) for match in listed]
    unread = sum(map(int, re.findall(r"(\d+) (?:failed|error)", log.line(end)))) - len(found)
    if unread > 0:
        # Trunk cannot excuse a failure with no message, so none that was missed can hide.
        found += doubtful + [Logged(end, "", Failure(""))] * (unread > len(doubtful))
    return found


def errors_in(log: LogText, start: int, end: int) -> tuple[list[Logged], int]:
    """Each traceback and each tool's error, and where the last of them ends."""
    # These words only spare most lines the test. What is an error is decided in causes/.
    places = {at for word in _ERROR_WORDS for at in log.lines_with(word, start, end)}
    places.update(
        at for word in _RARE_ERROR_WORDS for at in log.lines_with(word, max(start, end - TAIL_CHARS), end)
    )
    found: dict[str, Logged] = {}
    done = start
    for at in sorted(places):
        line = log.line(at) if at >= done else ""
        is_traceback = bool(NATIVE_START.match(line))
        if (is_traceback or is_diagnostic(line)) and not says_no_cause(line) and not _CRASH.search(line):
            lines = _block(log, at, end, is_traceback=is_traceback)
            done = log.after(at, len(lines))
            text = "\n".join(lines)
            error = last_error(text)
            found.setdefault(error, Logged(at, "", own_failure(error, text), done))
    return list(found.values()), done


def _block(log: LogText, at: int, end: int, *, is_traceback: bool) -> list[str]:
    """A line and those indented under it. A traceback also has its exception's message."""
    lines = [log.line(at)]
    margin = indent_of(lines[0])
    while (at := log.after(at)) < end and len(lines) < 1000:
        line = log.line(at)
        if line and indent_of(line) <= margin:
            if not (is_traceback and _frame_follows(log, at)):
                break
            line = ""  # standard output, in the middle of a traceback
        lines.append(line)
    if is_traceback and at < end:
        # Nothing marks the end of a message. One has more lines if it ends the step, or starts below.
        last = min(end, log.after(at, _LAST_LINES))
        line = log.line(at)
        goes_on = line.endswith(":") or (last == end and not TRAILER.match(line))
        rest = log.text(at, last).splitlines() if goes_on else [line]
        lines.append(rest[0])
        for line in rest[1:]:
            if (
                says_no_cause(line)
                or CHAIN_LINK.match(line)
                or NATIVE_START.match(line)
                or _CRASH.search(line)
            ):
                break
            lines.append(line)
    return lines


def _frame_follows(log: LogText, at: int) -> bool:
    between, frame, _ = log.text(at, log.after(at, _LAST_LINES)).partition('\n  File "')
    return bool(frame) and not re.search(r"Traceback|Error|Exception", between)


def crash_in(log: LogText, start: int, end: int, status: int = 0) -> list[Logged]:
    """A crash that Python or the shell told of, or else one that the exit status shows."""
    dumps = list(log.lines_with(b"Fatal Python error", start, end))
    at = dumps[-1] if dumps else max(start, log.before(end, _LAST_LINES))
    text = log.text(at, min(end, log.after(at, 200)))
    said = _CRASH.search(text)
    crash = Crash(_SIGNALS[said[1][0]]) if said else crash_of(status)
    if not crash:
        return []
    frames = _DUMPED_FRAME.findall(text.partition("Current thread")[2] or text) if dumps else []
    inside = dict.fromkeys([*frames[:1], *[name for name in frames if name.startswith("test")][:1]])
    inside = inside or dict.fromkeys(
        re.findall(r"^\[ RUN +\] (\S+)\n(?!(?s:.*)^\[ +(?:OK|FAILED) )", text, re.M)
    )
    at = log.after(at, text.count("\n", 0, said.start())) if said else end
    failure = crash_failure(crash, text, "".join(f" in {name}" for name in inside))
    return [Logged(at, "", failure, 0 if inside else log.after(at))]


def last_words(log: LogText, start: int, end: int, *, has_errors: bool) -> list[Logged]:
    """How a step ended, from the end of its last error at `start`."""
    first = max(start, log.before(end, _LAST_LINES))
    marked = log.marked(first, end).split("\n")
    lines = [line.removeprefix(ERROR_MARK) for line in marked]
    lines = ["" if says_no_cause(line) else line for line in lines]
    rows = {line.strip(): row for row, line in enumerate(lines) if line.strip()}
    if any(PYTEST_TOTALS.match(line) and re.search("failed|error", line) for line in rows):
        return []  # tests failed, and nothing says which
    context = "\n".join(rows)
    complaints = {block.partition("\n")[0]: block for block in complaints_in(lines)}
    errors = {
        line: complaints.get(line, line)
        for line, row in rows.items()
        if marked[row].startswith(ERROR_MARK) or (line in complaints and _LABELLED.match(line))
    }
    is_explained = has_errors and (first == start or any(map(TRAILER.match, rows)))
    said = [line for line in rows if not TRAILER.match(line)]
    if said and not errors and not is_explained:
        # One vague line may end any failure, so two such endings are alike only if all their lines are.
        headline = next(iter(complaints), said[-1])
        error = "\n".join(dict.fromkeys((headline, *said, *_faults_between(log, start, first))))
        return [Logged(log.after(first, rows[headline]), "", own_failure(error, context))]
    places = {log.after(first, rows[line]): error for line, error in errors.items()}
    return [Logged(at, "", own_failure(error, context), log.after(at)) for at, error in places.items()]


def with_earlier_lines(log: LogText, found: list[Logged], start: int) -> list[Logged]:
    """Add its earlier lines to a last error that says little, as a wrapper's does. It could hide any cause.

    `start` is where the step's output starts, or where its last report of a test ends.
    """
    known = [each for each in found if each.test or (each.end and not _is_vague(each.failure.message))]
    start = max([start, *(each.end for each in known)])
    vague = sorted((each for each in found if each.end and each.at >= start), key=lambda each: each.at)
    found = list(found)
    # A traceback that only says that a command failed is left out, if that command's error is known.
    wrappers = {each.at for each in found if each.end and TRAILER.match(each.failure.message)}
    for each in vague[-_MOST_WRAPPERS:]:
        first = max(start, log.before(each.at, _LAST_LINES))
        lines = [line for line in log.text(first, each.at).splitlines() if line.strip()]
        if known and (first == start or any(TRAILER.match(line.strip()) for line in lines)):
            break
        lines = [line for line in lines if not says_no_cause(line) and not TRAILER.match(line.strip())]
        headline, *rest = each.failure.message.splitlines()
        if lines and _says_it_failed(headline):
            likeliest = [*lines, *complaints_in(lines)][-1].strip().partition("\n")[0]
            headline += f" (after: {likeliest})"
            lines = [line for line in lines if line.strip() != likeliest]
        message = "\n".join(dict.fromkeys([headline, *rest, *lines, *_faults_between(log, start, first)]))
        found[found.index(each)] = each._replace(failure=replace(each.failure, message=message))
        start, known = each.end, []
        wrappers.discard(each.at)
    return [each for each in found if each.at not in wrappers] or found


def _faults_between(log: LogText, start: int, end: int) -> list[str]:
    """The lines that may tell of a fault, so that a new one is not excused for being far from the end."""
    lines = log.text(max(start, end - TAIL_CHARS), end).splitlines()
    faults = {block.partition("\n")[0] for block in complaints_in(lines)}
    faults.update(line.strip() for line in lines if _LINTED.match(line))
    return sorted(line for line in faults if not says_no_cause(line))  # parallel work prints in any order


def _says_it_failed(error: str) -> bool:
    line = error.partition("\n")[0]
    return bool(_SAYS_IT_FAILED.search(line)) and not AT_A_PLACE.match(line)


def _is_vague(error: str) -> bool:
    """An error is taken at its word only if it has a place, a tool's own form or a reason."""
    line = error.partition("\n")[0]
    has_form = AT_A_PLACE.match(line) or (is_diagnostic(line) and not _LABELLED.match(line))
    return _says_it_failed(line) or not (has_form or _SAYS_WHY.search(line))


def says_no_cause(line: str) -> bool:
    return bool(_NO_CAUSE.match(line))
