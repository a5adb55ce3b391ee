"""Find the error in the mixed output of a command or a build."""

import re

from pinbump.causes.terminal import indent_of, plain
from pinbump.causes.tracebacks import CHAIN_LINK, NATIVE_START, exceptions_in

TAIL_CHARS = 256 * 1024
_SEARCHED_CHARS = 2000  # of one line
_GAP = "\0"  # where a traceback stood; no line of plain text equals it

# What a tool says after any failure at all.
TRAILER = re.compile(
    r"""g?make(?:\[\d+\])?:\ (?:\*\*\*\ (?:(?:\[.*\]\ )?Error\ [12]$|Waiting)|Leaving|Entering|Target\ )
    |ninja:\ (?:build\ stopped|Entering)|\[\ *\d+(?:%|/\d+)\]\ |FAILED:\ (?:\[code=\d+\]\ )?\S+[./]\S+$
    |collect2(?:\.exe)?:\ error:\ ld\ returned|\S{1,99}:\ error:\ linker\ command\ failed
    |compilation\ terminated|\d+\ (?:warnings?\ and\ \d+\ )?errors?\ (?:generated|detected)
    |cc1\w*:\ (?:all|some)\ warnings|--\ Configuring\ incomplete|Errors\ while\ running\ CTest
    |error:\ (?:command\ .*failed\ with\ exit|subprocess-exited|metadata-generation|could\ not\ compile
        |aborting\ due|failed-wheel-build|legacy-install)
    |ERROR:\ (?:Failed\ (?:building|to\ build)|Could\ not\ build\ wheels)|Failed\ to\ build\ \S
    |(?:subprocess\.)?CalledProcessError:
    |RuntimeError:\ Error\ (?:compiling\ objects|building\ extension\ '\w+'$)
    |note:\ This\ (?:error\ originates|is\ an\ issue)|hint:\ |\[end\ of\ output\]|\[notice\]
    |Error:\ Process\ completed\ with|Ran\ \d+\ tests?\ in\ |[-=_*]{8,}$""",
    re.X,
)
# A compiler, a linker, a build tool or a test runner names a fault.
DIAGNOSTIC = re.compile(
    r"""(?:^|[:)]\ |:\d{1,9}\ -\ )(?:fatal\ |internal\ compiler\ )?error(?:\ [A-Z]{1,3}\d+|\[E\d+\])?\ ?:
    |undefined\ (?:reference|symbol)|multiple\ definition\ of|^Undefined\ symbols
    |^\S{0,99}\bld(?:\.\w+)?:\ (?!.*in\ function)|^CMake\ Error|^g?make(?:\[\d+\])?:\ \*\*\*
    |:\ Failure$|^(?:FAIL|FAILED|ERROR):?\ \S+(?:::|\ \()|^E\ {3}|^not\ ok\ |^\d+\ -\ \S+\ \(
    |^(?:\w+\.){0,9}[A-Z]\w*(?:Error|Exception)(?::|$)|^terminate\ called|^SUMMARY:\ \w+Sanitizer:""",
    re.X,
)
_COMPLAINT = re.compile(
    r"""(?<![\w/.-])(?<!\b0\ )(?<!\bno\ )(?:error|fatal|fail(?:ed|ure|s)?|panic(?:ked)?|abort(?:ed)?|killed
    |assertion|cannot|could\ not|unable\ to|not\ found|no\ such\ file|denied|segmentation\ fault|mismatch
    |invalid|unsupported|missing|timed\ out)(?![\w/-])|^E\ |^\u00d7\ """,
    re.I | re.X,
)
_WARNING = re.compile(r"(?:^|[\s:\[])(?:\w{0,40}Warning|warning|WARNING|INFO|DEBUG|note)[:\] ]")
_GTEST_STATUS = re.compile(r"\[(?: +(?:FAILED|OK|RUN|PASSED) +|-+|=+)\]")
_FRAME = re.compile(r'( *)  File "[^"]*", line \d+(?:, in |$)')
_SOURCE_FILE = re.compile(r"(\S+):\d+:\d+: ")


def last_error(output: str) -> str:
    """The last real error, followed by the output's other errors: any of them may be the one that is new."""
    lines = plain(output[-TAIL_CHARS:]).splitlines()
    exceptions, others = _split_off_tracebacks(lines)
    real = [error for error in reversed(exceptions) if not TRAILER.match(error)]
    diagnostics = _blocks(others, DIAGNOSTIC)
    if real or diagnostics:
        # A complaint that comes before an error did not stop the command.
        end = max(at for at, line in enumerate(others) if line == _GAP or _matches(DIAGNOSTIC, line.strip()))
        later = _blocks(others[end + 1 :], _COMPLAINT)
        diagnostics = _in_file_order(diagnostics)
        texts = [*real, *diagnostics] if others[end] == _GAP else [*diagnostics, *real]
        told = {line.strip() for block in diagnostics for line in block.splitlines()}
        texts += [block for block in later if block.partition("\n")[0] not in told]
    else:
        said = [line.strip() for line in others if line.strip() and line != _GAP]
        last = [line for line in said if not TRAILER.match(line)][-1:]
        complaints = _blocks(others, _COMPLAINT)
        last = [line for line in last if not any(line in block for block in complaints)]
        texts = [*complaints, *last, *exceptions[-1:]] or said[-1:]
    return "\n".join(dict.fromkeys(texts))


def is_diagnostic(line: str) -> bool:
    """Whether a line names a fault, and is neither a warning nor what a tool says after any failure."""
    return _matches(DIAGNOSTIC, line.strip())


def complaints_in(lines: list[str]) -> list[str]:
    """What reads as an error, though in no tool's fixed form."""
    return _blocks(lines, _COMPLAINT)


def _split_off_tracebacks(lines: list[str]) -> tuple[list[str], list[str]]:
    """The exceptions of every traceback, and the lines that belong to none."""
    exceptions: list[str] = []
    others: list[str] = []
    at = 0
    while at < len(lines):
        # A script's SyntaxError has no heading, and nor has a traceback whose top was cut off.
        headless = _FRAME.match(lines[at])
        if headless or NATIVE_START.match(lines[at]):
            heading = [f"{headless[1]}Traceback (most recent call last):"] if headless else []
            end = _end_of_traceback(lines, at, len(headless[1]) if headless else indent_of(lines[at]))
            for text, statement in exceptions_in("\n".join(heading + lines[at:end])):
                exceptions.append(f"{text.rstrip()}\n  {statement}" if statement else text.rstrip())
            others.append(_GAP)
            at = end
        else:
            others += [] if CHAIN_LINK.match(lines[at]) else [lines[at]]
            at += 1
    return exceptions, others


def _end_of_traceback(lines: list[str], start: int, margin: int) -> int:
    """Nothing marks the end of an exception's message, so it runs until another tool speaks."""
    end = start + 1
    while end < len(lines) and (not lines[end].strip() or indent_of(lines[end]) > margin):
        end += 1
    # After a bare "SomeError:", a ruled box is the message.
    boxed = end < len(lines) and lines[end].rstrip().endswith(":")
    from_a_build_tool = end < len(lines) and TRAILER.match(lines[end].strip())
    for at in range(end + 1, len(lines)):
        line = lines[at].strip()
        if line and (
            from_a_build_tool
            or indent_of(lines[at]) < margin
            or NATIVE_START.match(line)
            or CHAIN_LINK.match(line)
            or (TRAILER.match(line) and not (boxed and line[0] in "-="))
        ):
            return at
    return len(lines)


def _matches(pattern: re.Pattern[str], line: str) -> bool:
    found = pattern.search(line[:_SEARCHED_CHARS])
    return bool(found and not TRAILER.match(line) and not _WARNING.search(line[: found.end()]))


def _blocks(lines: list[str], pattern: re.Pattern[str]) -> list[str]:
    """Each matching line, with the lines that continue it."""
    blocks: list[list[str]] = []
    margin: int | None = None
    for line in lines:
        bare = line.strip()
        if _matches(pattern, bare):
            blocks.append([bare])
            margin = -1 if bare.endswith(": Failure") else indent_of(line)  # googletest does not indent
        elif line == _GAP or TRAILER.match(bare) or _GTEST_STATUS.match(bare):
            margin = None
        elif bare and margin is not None and indent_of(line) > margin:
            blocks[-1].append(line.rstrip())
        elif bare:
            margin = None
    return ["\n".join(block) for block in blocks]


def _in_file_order(blocks: list[str]) -> list[str]:
    """A parallel build's files fail in any order. A compiler's errors come before anyone else's."""
    return sorted(blocks, key=lambda block: (0, file[1]) if (file := _SOURCE_FILE.match(block)) else (1, ""))
