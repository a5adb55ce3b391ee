"""The parts of a failure that a report shows: one headline, and a short trace."""

import re
from collections.abc import Sequence

from pinbump.causes.boilerplate import COMPILER_ERROR, without_boilerplate
from pinbump.causes.frames import frames_in
from pinbump.causes.output import DIAGNOSTIC, TRAILER
from pinbump.causes.paths import without_folders
from pinbump.causes.terminal import plain, squeezed
from pinbump.causes.tracebacks import CHAIN_LINK, PYTEST_ERROR_LINE, UNDERLINE, Raised
from pinbump.model.outcomes import Failure

HEADLINE_CHARS = 300
TRACE_LINE_CHARS = 400

_TYPE = re.compile(r"(?:\w{1,60}\.){0,9}([A-Z]\w{0,99})(?=:|$)")
_EXCEPTION = re.compile(r"(?:\w{1,60}\.){0,9}[A-Z]\w{0,99}(?:Error|Exception)(?::|$)")
# Says that something failed, and leaves the why to another line or another exception.
_WRAPPER = re.compile(
    r"""error\ occurred\ (?:when|while|during)|\braised:$|C\+\+\ compile\ error$|\(\d+\ sub-exceptions?\)$
    |Caught\ \w+\ in\ |terminated\ with\ the\ following\ error|(?:see|look)\ (?:the\ \w+\ )?above
    |Error\ (?:compiling\ objects|building\ extension)|returned\ non-zero\ exit|Failed\ to\ (?:export|import)
    |^(?:Failed|status:\ \w+|exited\ with\ error\ code\ \d+)$|^unknown\ file$|\.\w+:\d+(?::\ Failure)?$""",
    re.I | re.X,
)
_PASS = re.compile(r"running the '(\w+)' pass")
_SOURCE_CONTEXT = re.compile(r" {4}|\w+ = ")
_SEPARATOR = re.compile(r"[_ ]+$")


def headline_of(errors: Sequence[Raised]) -> str:
    """From the outermost error that is more than a wrapper, or else from the root."""
    for error in reversed(errors):
        lines = [line[:2000] for line in without_boilerplate(error.text).splitlines()] or [""]
        headline = _telling_line(lines)
        if not _WRAPPER.search(headline):
            break
    if headline.startswith("assert "):
        if error.statement and error.statement != headline:
            values = "" if headline == "assert False" else f" ({headline.removeprefix('assert ')})"
            headline = _cut(error.statement, HEADLINE_CHARS * 2 // 3) + values
        headline = f"AssertionError: {headline}"
    elif error.statement and " " not in headline.strip():
        headline = f"{headline.strip().rstrip(':')}: {error.statement}"
    if (named := _PASS.search(errors[-1].text)) and named[1] not in headline:
        headline += f" (in {named[1]})"
    return _cut(squeezed(without_folders(headline)), HEADLINE_CHARS) or "failed with no message"


def _telling_line(lines: list[str]) -> str:
    first = _short_type(lines[0])
    rest = [line for line in lines[1:] if not TRAILER.match(line)]
    if rest and rest[0].startswith("Explanation: "):  # Dynamo's first line only names a kind of fault
        return f"{first}: {rest[0].removeprefix('Explanation: ')}"
    if rest and rest[0].startswith("- "):  # a list of what went wrong
        return f"{first} {rest[0]}"
    # A SyntaxError shows its place first, and a build's output its commands.
    is_preface = first.endswith(":") or first.lstrip().startswith('File "')
    is_preface = is_preface or (not COMPILER_ERROR.search(first) and any(map(COMPILER_ERROR.search, rest)))
    if not _WRAPPER.search(first) and not is_preface:
        return first
    inner = [_short_type(line) for line in rest if _EXCEPTION.match(line)]
    innermost = inner[-1] if inner else first
    diagnostic = next((line for line in rest if DIAGNOSTIC.search(line) and not _EXCEPTION.match(line)), "")
    if diagnostic and (not inner or _WRAPPER.search(innermost)):
        if diagnostic.endswith(": Failure"):  # googletest tells why in the lines below
            return " ".join(rest[rest.index(diagnostic) :][:4])
        kinds = re.findall(r"\b[A-Z]\w*(?:Error|Exception)(?=:)", innermost)
        return ": ".join((*kinds[-1:], diagnostic))
    return innermost if inner else " ".join((first, *rest[:4]))


def _short_type(line: str) -> str:
    kind = _TYPE.match(line)
    return line[kind.start(1) :] if kind else line


def _cut(line: str, limit: int) -> str:
    return line if len(line) <= limit else line[: limit - 1] + "\u2026"


def short_trace(failure: Failure, lines: int = 20, keep: Sequence[tuple[str, int]] = ()) -> str:
    """At most `lines` lines: the errors, the frames to keep, the test's own, and those nearest the error.

    `keep` names frames by file and line. The last frame before torch is kept in any case.
    """
    text = plain(failure.text if failure.text.strip() else failure.message)
    text = _without_source_context(text)
    shown = [
        _cut(line.rstrip(), TRACE_LINE_CHARS)
        for line in text.splitlines()
        if line.strip() not in ("", "E") and not UNDERLINE.match(line) and not _SEPARATOR.match(line)
    ]
    if len(shown) <= lines:
        return "\n".join(shown)
    chosen: set[int] = set()
    for at in _by_use(shown, keep):
        if len(_with_gaps(shown, chosen | {at})) > lines:
            break
        chosen.add(at)
    return "\n".join(_with_gaps(shown, chosen))


def _without_source_context(text: str) -> str:
    """pytest's long style prints each function whole, and marks the one line that matters."""
    if not re.search(r"^> ", text, re.M) or not re.search(r"^E ", text, re.M):
        return text
    return "\n".join(line for line in text.splitlines() if not _SOURCE_CONTEXT.match(line))


def _kept_rows(lines: list[str], keep: Sequence[tuple[str, int]]) -> list[int]:
    frames = frames_in(lines)
    rows: list[int] = []
    for file, line in keep:
        # The project's `src/net/a.py` is printed as `site-packages/net/a.py` once it is installed.
        name = file.rpartition("/")[2]
        named = [each for each in frames if each.line == line and each.path.rpartition("/")[2] == name]
        rows += named[0].rows if named else ()
    outside = [frame for frame in frames if not frame.in_torch and not frame.in_python]
    return [*rows, *outside[0].rows] if outside else rows


def _by_use(lines: list[str], keep: Sequence[tuple[str, int]]) -> list[int]:
    """Line numbers, the most useful first."""
    everything = range(len(lines))
    if any("(most recent call first)" in line for line in lines[:20]):  # a stack dump
        return list(everything)
    errors = [at for at in everything if PYTEST_ERROR_LINE.match(lines[at])]
    among = set(errors)
    starts = [at for at in errors if at - 1 not in among]
    starts = starts or [at for at in everything if DIAGNOSTIC.search(lines[at].strip(" |"))]
    starts = starts[::-1][:4]
    links = [at for at in everything if CHAIN_LINK.match(lines[at])]
    # The test's own frame is the first of the outermost exception.
    top = links[-1] + 1 if links else 0
    own = next(([at] for at in range(top, len(lines)) if lines[at].startswith(">")), [top, top + 1])
    # A wrapper's real error, such as a compiler's, may lie deep in its message.
    inner = [at for at in errors if DIAGNOSTIC.search(lines[at].lstrip()[1:].strip())][::-1][:3]
    near = [at + step for step in (1, -1, -2) for at in starts]
    last = starts[0] if starts else len(lines)
    around = [*range(last, last + 8), *range(last, -1, -1)]
    order = [*starts, *inner, *_kept_rows(lines, keep), *own, *near, *links[-1:], *around, *everything]
    return [at for at in dict.fromkeys(order) if at in everything]


def _with_gaps(lines: list[str], chosen: set[int]) -> list[str]:
    shown: list[str] = []
    for at in sorted(chosen):
        if shown and at - 1 not in chosen:
            shown.append("...")
        shown.append(lines[at])
    return shown
