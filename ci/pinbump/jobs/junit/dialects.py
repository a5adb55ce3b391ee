"""What the words of each runner's JUnit mean. docs/causes.md lists them."""

import ast
import json
import math
import re
from dataclasses import dataclass, field

from pinbump.model.outcomes import CasePlace, Failure, FailureKind, Observed, Outcome, TestResult

FINAL = ("failure", "error")
RERUN = ("rerunfailure", "rerunerror")
FLAKY = ("flakyfailure", "flakyerror")
FAILED_STATUS = frozenset(("fail", "failed", "failure", "error", "errored", "timeout", "crashed", "aborted"))
SKIPPED_STATUS = frozenset(
    ("notrun", "disabled", "skip", "skipped", "suppressed", "ignored", "pending", "cancelled", "interrupted")
)
# Anchored at the start: an exception that tells of a child's death is no crash of the test's own process.
CRASH = re.compile(
    r"""(?:failed\ on\ \w+\ with\ ")?(?:worker\ '?\w+'?\ crashed|crashed\ with|fatal\ python\ error
    |(?:exception:\ )?(?:segfault|segmentation\ fault|bus\ error|illegal(?:\ instruction)?$|numerical$)
    |(?:subprocess|child)\ (?:aborted|killed|terminated)|aborted(?:$|\ \(core)|test\ abort
    |sig(?:segv|abrt|bus|ill|fpe|kill)\b|exit(?:ed\ with\ error)?\ code\ (?:13[24-79]\b|0xc0)
    |(?:process\ )?(?:killed|terminated|aborted)\ (?:by|with)\ signal|the\ forked\ vm\ terminated
    |\S{1,300}:\ running\ the\ test\ crashed)""",
    re.I | re.X,
)
CRASH_IN_OUTPUT = re.compile(r"Segmentation fault|core dumped|^terminate called|^Fatal Python error", re.M)
BAZEL_FAILURE = re.compile(r"exited with error code|timed out")
# ctest fails the run for these, but writes them as skips.
CTEST_FAILURES = ("Unable to find executable", "Required Files Missing", "Fixture dependency failed")


@dataclass(slots=True)
class CaseDetails:
    """What the cases of one id hold. A plain pass, the common case, needs none."""

    failures: dict[str, list[Failure]] = field(default_factory=dict)  # by tag
    observed: dict[str, str] = field(default_factory=dict)
    skip_reason: str | None = None
    repeated: bool = False

    def tagged(self, tags: tuple[str, ...]) -> list[Failure]:
        return [failure for tag, failures in self.failures.items() if tag in tags for failure in failures]

    def result(self, classname: str, name: str, seconds: float, place: CasePlace) -> TestResult:
        attempts = self.tagged(RERUN + FLAKY)
        failures = self.tagged(FINAL)
        if failures or self.tagged(RERUN) or any(attempt.crash for attempt in attempts):
            outcome = Outcome.FAILED
            failures = [*failures, *(each for each in attempts if each.crash)] if failures else attempts
        elif self.skip_reason is not None:
            outcome = Outcome.SKIPPED
        else:
            outcome, failures = Outcome.FLAKY if attempts or self.repeated else Outcome.PASSED, attempts
        return TestResult(
            classname,
            name,
            outcome=outcome,
            failures=tuple(failures),
            seconds=seconds,
            skip_reason=(self.skip_reason or "") if outcome is Outcome.SKIPPED else "",
            observations={name: _observed(value) for name, value in self.observed.items()},
            case_place=place,
        )


def kind_of(*, crash: bool) -> FailureKind:
    return FailureKind.CRASH if crash else FailureKind.ERROR


def seconds_in(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:  # Surefire writes 1,234.5, and some locales 0,25
        plain = text.replace(",", "" if "." in text else ".")
        return seconds_in(plain) if plain != text else 0.0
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
