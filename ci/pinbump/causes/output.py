"""Find the error in the mixed output of a command or a build."""

import re

from pinbump.causes.terminal import indent_of, plain
from pinbump.causes.tracebacks import CHAIN_LINK, NATIVE_START, exceptions_in

TAIL_CHARS = 256 * 1024

# What a tool says after any failure at all.
TRAILER = re.compile(
    r"""g?make(?:\[\d+\])?:\ (?:\*\*\*\ (?:\[|Waiting)|Leaving|Entering|Target\ .*not\ remade)|ninja:\ build\ stopped
    |collect2(?:\.exe)?:\ error|\S{1,99}:\ error:\ linker\ command\ failed|compilation\ terminated
    |\d+\ (?:warnings?\ and\ \d+\ )?errors?\ (?:generated|detected)|cc1\w*:\ (?:all|some)\ warnings
    |error:\ (?:command\ .*failed|subprocess-exited|metadata-generation|could\ not\ compile|aborting\ due
        |failed-wheel-build|legacy-install)
    |ERROR:\ (?:Failed\ (?:building|to\ build)|Could\ not\ build\ wheels)|Failed\ to\ build\ |FAILED:\ .*\.\w+\ *$
    |(?:subprocess\.)?CalledProcessError:|RuntimeError:\ Error\ (?:compiling\ objects|building\ extension\ '\w+'$)
    |note:\ This\ (?:error\ originates|is\ an\ issue)|hint:\ |\[end\ of\ output\]|\[notice\]
    |--\ Configuring\ incomplete|Errors\ while\ running\ CTest|Error:\ Process\ completed\ with
    |[-=_*~\ ]+$""",
    re.X,
)
DIAGNOSTIC = re.compile(
    r"""(?:^|[:)]\ )(?:fatal\ |internal\ compiler\ )?error(?:\ [A-Z]{1,3}\d+|\[E\d+\])?\ ?:
    |undefined\ (?:reference|symbol)|multiple\ definition\ of|\bld(?:\.\w+)?:\ (?!warning)(?!.*in\ function)
    |^CMake\ Error|:\ Failure$|^g?make(?:\[\d+\])?:\ \*\*\*|^Undefined\ symbols""",
    re.X,
)
_COMPLAINT = re.compile(
    r"""(?<![\w/.-])(?<!\b0\ )(?<!\bno\ )(?:error|fatal|fail(?:ed|ure|s)?|panic(?:ked)?|abort(?:ed)?|assertion|cannot
    |could\ not|unable\ to|not\ found|no\ such\ file|denied|segmentation\ fault|terminate\ called|killed)(?![\w/-])
    |^E\ |^\u00d7\ |^what\(\):""",
    re.I | re.X,
)
_EXCEPTION = re.compile(r"(?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?::|$)")
_WARNING = re.compile(r"(?:^|[\s:\[])(?:\w{0,40}Warning|warning|WARNING|INFO|DEBUG|note)\b[:\] ]")
_GTEST_END = re.compile(r"\[(?: +(?:FAILED|OK|RUN|PASSED) +|-+|=+)\]")


def last_error(output: str) -> str:
    """The last real error, with whatever tells it from another: its chain, or a build's other errors."""
    lines = plain(output[-TAIL_CHARS:]).splitlines()
    start, end, exception = _last_exception(lines)
    if exception:
        later = _blocks(lines[end:], DIAGNOSTIC) or _blocks(lines[end:], _EXCEPTION)
        if not TRAILER.match(exception[-1]) or later:
            return "\n".join(dict.fromkeys((*exception, *later)))
        lines = lines[:start]  # a build tool's own exception; the compiler spoke before it
    found = _blocks(lines, DIAGNOSTIC) or _blocks(lines, _COMPLAINT, _EXCEPTION)
    said = [line.strip() for line in lines if line.strip()]
    real = [line for line in said if not TRAILER.match(line)]
    if not found and exception:
        return "\n".join(exception)
    return "\n".join(found or real[-1:] or said[-1:])


def _last_exception(lines: list[str]) -> tuple[int, int, list[str]]:
    """Where the last chain of tracebacks starts and ends, and its exceptions."""
    starts = [at for at, line in enumerate(lines) if NATIVE_START.match(line)]
    if not starts:
        return 0, 0, []
    last = starts[-1]
    while len(starts) > 1 and any(CHAIN_LINK.match(line) for line in lines[starts[-2] : starts[-1]]):
        starts.pop()
    margin = indent_of(lines[last])
    end = next((at for at in range(last + 1, len(lines)) if indent_of(lines[at]) <= margin), len(lines)) + 1
    while end < len(lines) and not TRAILER.match(lines[end].strip() or "x"):
        end += 1
    return starts[-1], end, [raised.text for raised in exceptions_in("\n".join(lines[starts[-1] : end]))]


def _blocks(lines: list[str], *patterns: re.Pattern[str]) -> list[str]:
    """Each distinct matching line, with the lines that continue it."""
    blocks: list[list[str]] = []
    margin: int | None = None
    for line in lines:
        bare = line.strip()
        if not bare:
            continue
        if TRAILER.match(bare) or _GTEST_END.match(bare):
            margin = None
        elif any(pattern.search(bare[:2000]) for pattern in patterns) and not _WARNING.search(bare[:200]):
            blocks.append([bare])
            margin = -1 if bare.endswith(": Failure") else indent_of(line)
        elif margin is not None and indent_of(line) > margin:
            blocks[-1].append(line.rstrip())
        else:
            margin = None
    return list(dict.fromkeys("\n".join(block) for block in blocks))
