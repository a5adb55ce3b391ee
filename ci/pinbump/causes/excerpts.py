"""The parts of a failure that a report shows: one headline, and a short trace."""

import re
from collections.abc import Sequence

from pinbump.causes.boilerplate import without_boilerplate
from pinbump.causes.output import DIAGNOSTIC, TRAILER
from pinbump.causes.paths import without_folders
from pinbump.causes.terminal import plain, squeezed
from pinbump.causes.tracebacks import CHAIN_LINK, PYTEST_ERROR_LINE, UNDERLINE, Raised
from pinbump.outcomes import Failure

HEADLINE_CHARS = 300
TRACE_LINE_CHARS = 400

_TYPE = re.compile(r"(?:\w{1,60}\.){0,9}([A-Z]\w{0,99})(?=:|$)")
# Says that something failed, and leaves the why to another line or another exception.
_WRAPPER = re.compile(
    r"""error\ occurred\ (?:when|while|during)|\braised:$|C\+\+\ compile\ error$|\(\d+\ sub-exceptions?\)$
    |Caught\ \w+\ in\ |terminated\ with\ the\ following\ error|(?:see|look)\ (?:the\ \w+\ )?above
    |Error\ (?:compiling\ objects|building\ extension)|returned\ non-zero\ exit|Failed\ to\ (?:export|import)\b
    |^(?:Failed|status:\ \w+|exited\ with\ error\ code\ \d+)$|:\d+(?::\ Failure)?$""",
    re.I | re.X,
)
_PASS = re.compile(r"running the '(\w+)' pass")
_SEPARATOR = re.compile(r"[_ ]+$")


def headline_of(errors: Sequence[Raised]) -> str:
    """From the outermost error that is more than a wrapper."""
    said = [(error, without_boilerplate(error.text).splitlines() or [""]) for error in reversed(errors)]
    error, lines = next((each for each in said if not _WRAPPER.search(each[1][0][:2000])), said[-1])
    headline = _telling_line([line[:2000] for line in lines])
    if error.statement and headline.startswith("assert "):
        shown = headline if headline == error.statement else f"{error.statement} ({headline})"
        headline = f"AssertionError: {shown}"
    elif error.statement and " " not in headline:
        headline = f"{headline.rstrip(':')}: {error.statement}"
    elif headline.startswith("assert "):
        headline = f"AssertionError: {headline}"
    if (named := _PASS.search(said[0][1][0])) and named[1] not in headline:
        headline += f" (in {named[1]})"
    return _cut(squeezed(without_folders(headline)), HEADLINE_CHARS) or "failed with no message"


def _telling_line(lines: list[str]) -> str:
    first = _short_type(lines[0])
    if first.startswith("File "):  # a SyntaxError shows its place first
        return next((line for line in reversed(lines) if _TYPE.match(line)), first)
    if not _WRAPPER.search(first) and not first.endswith(":"):
        return first
    rest = [line for line in lines[1:] if not TRAILER.match(line)]
    if diagnostic := next((line for line in rest if DIAGNOSTIC.search(line)), ""):
        types = [kind[1] for line in lines[:2] if (kind := _TYPE.match(line)) and line != diagnostic]
        return ": ".join((*[kind for kind in types if kind not in ("Command", "Output")][-1:], diagnostic))
    inner = [
        line for line in rest if (kind := _TYPE.match(line)) and kind[1].endswith(("Error", "Exception"))
    ]
    return _short_type(inner[-1]) if inner else " ".join((first, *rest[:4]))


def _short_type(line: str) -> str:
    kind = _TYPE.match(line)
    return line[kind.start(1) :] if kind else line


def _cut(line: str, limit: int) -> str:
    return line if len(line) <= limit else line[: limit - 1] + "\u2026"


def short_trace(failure: Failure, lines: int = 20) -> str:
    """At most `lines` lines: the errors first, then the test's own frame, then the frames nearest the error."""
    text = plain(failure.text if failure.text.strip() else failure.message)
    shown = [
        _cut(line.rstrip(), TRACE_LINE_CHARS)
        for line in text.splitlines()
        if line.strip() not in ("", "E") and not UNDERLINE.match(line) and not _SEPARATOR.match(line)
    ]
    if len(shown) <= lines:
        return "\n".join(shown)
    chosen: set[int] = set()
    for at in _by_use(shown):
        if len(_with_gaps(shown, chosen | {at})) > lines:
            break
        chosen.add(at)
    return "\n".join(_with_gaps(shown, chosen))


def _by_use(lines: list[str]) -> list[int]:
    """Line numbers, the most useful first."""
    everything = range(len(lines))
    if any("(most recent call first)" in line for line in lines[:20]):  # a stack dump
        return list(everything)
    errors = [at for at in everything if PYTEST_ERROR_LINE.match(lines[at])]
    among = set(errors)
    starts = [at for at in errors if at - 1 not in among] or [
        at
        for at in everything
        if DIAGNOSTIC.search(lines[at]) or (_TYPE.match(lines[at]) and ": " in lines[at])
    ]
    starts = starts[::-1][:4]
    links = [at for at in everything if CHAIN_LINK.match(lines[at])]
    # The test's own frame is the first of the outermost exception.
    top = links[-1] + 1 if links else 0
    own = next(([at] for at in range(top, len(lines)) if lines[at].startswith(">")), [top, top + 1])
    near = [at + step for step in (1, -1, -2) for at in starts]
    last = starts[0] if starts else len(lines)
    order = [*starts, *near, *own, *links[-1:], *range(last, last + 8), *range(last, -1, -1), *everything]
    return [at for at in dict.fromkeys(order) if at in everything]


def _with_gaps(lines: list[str], chosen: set[int]) -> list[str]:
    shown: list[str] = []
    for at in sorted(chosen):
        if shown and at - 1 not in chosen:
            shown.append("...")
        shown.append(lines[at])
    return shown
