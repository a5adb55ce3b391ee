"""The text of a CI log, and its steps. It is searched as bytes, and few of its lines are decoded."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass

from pinbump.causes.terminal import plain
from pinbump.util.decoding import decode, detect_encoding

_STAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
# `gh run view --log` puts the job and the step before each line.
_GH_COLUMNS = r"[^\t\n]*\t[^\t\n]*\t"
# A byte order mark can start any line. PowerShell garbles it into as many as three other characters.
_MARK = r"[^\0-\x7f]{0,3}"
_GH_LINE = re.compile(rf"{_GH_COLUMNS}{_MARK}{_STAMP}")
# The last prefix is that of a Docker build.
_PREFIX = rf"(?:{_MARK}{_STAMP}\.\d+Z ?|\ufeff)?(?:#\d+ \d+\.\d+ )?"
_LONGEST_LINE = 4000
_MARKED_LINE = re.compile(r"^##\[error\]", re.M)
_RUN, ERROR_MARK, _END_GROUP = "##[group]Run ", "##[error]", "##[endgroup]"
# The runner's own `Run` group lists a script's shell or an action's inputs. A script can print a group too.
_SCRIPT_HEADER = re.compile(r"^shell: .*\{0\}", re.M)
_ACTION_HEADER = re.compile(r"[^\n]*\n(?:with:\n|env:\n)|\S+ \S*[@/]\S*\n$")


class LogText:
    def __init__(self, data: bytes, first_line: int = 1) -> None:
        if detect_encoding(data).name != "utf-8":  # as PowerShell's `>` writes it
            data = decode(data).encode()
        self.data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
        self.has_columns = bool(_GH_LINE.match(data[:1000].decode(errors="replace")))
        self._prefix = re.compile(
            f"^(?:{_GH_COLUMNS})?{_PREFIX}" if self.has_columns else f"^{_PREFIX}", re.M
        )
        self._top = self._counted = (0, first_line)

    def jobs(self) -> Iterator[tuple[str, "LogText"]]:
        """Each job of `gh run view --log`, by its name."""
        data = self.data
        start = len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0
        while start < len(data):
            job = data[start : data.index(b"\t", start)]
            another = rb"\n(?!%b\t)%b" % (re.escape(job), f"{_GH_COLUMNS}.{{0,9}}{_STAMP}".encode())
            found = re.compile(another).search(data, start)
            end = found.start() + 1 if found else len(data)
            yield job.decode(errors="replace"), LogText(data[start:end], self.number(start))
            start = end

    def marked(self, start: int, end: int) -> str:
        """A stretch as plain text, with the runner's markers."""
        text = self._prefix.sub("", self.data[start:end].decode(errors="replace"))
        return plain(text.replace("^[[", "\x1b["))  # gh spells out the escape character

    def text(self, start: int, end: int) -> str:
        return _MARKED_LINE.sub("", self.marked(start, end))

    def line(self, start: int) -> str:
        return self.text(start, min(self.after(start), start + _LONGEST_LINE)).rstrip()

    def after(self, at: int, lines: int = 1) -> int:
        """Where the line starts that is so many further on."""
        for _ in range(lines):
            at = self.data.find(b"\n", at) + 1 or len(self.data)
        return at

    def before(self, at: int, lines: int) -> int:
        for _ in range(lines):
            at = self.data.rfind(b"\n", 0, max(at - 1, 0)) + 1
        return at

    def lines_with(self, word: bytes, start: int, end: int) -> Iterator[int]:
        """The start of each line that holds the word."""
        while (found := self.data.find(word, start, end)) >= 0:
            yield self.data.rfind(b"\n", 0, found) + 1
            start = self.after(found)

    def number(self, at: int) -> int:
        """The number of a line, counted on from the last that was asked for."""
        start, number = self._counted if self._counted[0] <= at else self._top
        self._counted = (at, number + self.data.count(b"\n", start, at))
        return self._counted[1]

    def time(self, at: int) -> str:
        """When a line was written, to the second."""
        found = re.search(_STAMP, self.data[at : at + 500].decode(errors="replace"))
        return f"{found[0]}Z" if found else ""


@dataclass
class LogStep:
    title: str
    header: int  # where it starts
    start: int  # where its output starts, after the script's own text
    end: int
    is_script: bool
    errors: list[tuple[int, str]]  # the lines that the runner marked


def steps_of(log: LogText) -> list[LogStep]:
    """The steps, after one with no title for whatever comes before the first."""
    size = len(log.data)
    steps = [LogStep("", 0, 0, size, False, [])]
    marks = [(at, log.marked(at, log.after(at)).rstrip()) for at in log.lines_with(b"##[", 0, size)]
    for place, (at, line) in enumerate(marks):
        if line.startswith(ERROR_MARK) and at >= steps[-1].start:
            steps[-1].errors.append((at, line.removeprefix(ERROR_MARK)))
        elif line.startswith(_RUN):
            ends = (each for each, mark in marks[place + 1 : place + 20] if mark == _END_GROUP)
            end = next(ends, at)
            header = log.marked(at, min(end, at + 200_000))
            is_script = bool(_SCRIPT_HEADER.search(header))
            if is_script or _ACTION_HEADER.match(header) or b"[36;1m" in log.data[at : log.after(at, 2)]:
                steps[-1].end = at
                steps.append(LogStep(line.removeprefix("##[group]"), at, log.after(end), size, is_script, []))
    return steps
