"""What a command or a notebook printed on the two sides, where it differs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from pathlib import Path

from pinbump.causes.noise import without_incidentals
from pinbump.causes.paths import without_folders
from pinbump.causes.terminal import plain, squeezed, with_rules
from pinbump.causes.versions import without_torch_version
from pinbump.evidence.kind import Additions, Collected, EvidenceKind, Repeat
from pinbump.evidence.repeats import Readings
from pinbump.model.blocks import Block, Detail, Grid, Paragraph, Quoted
from pinbump.model.results import JobResult, Pair, Record
from pinbump.model.specs import JobSpec
from pinbump.model.triage import Difference
from pinbump.util.text import count

_KEPT_AT_EACH_END = 500  # lines
_LONGEST_LINE = 400
_LEFT_OUT = "[the middle was left out]"
_MOST_ROWS, _ROW_WIDTH = 20, 100
_VARIES = "<varies>"

_PROGRESS_BAR = re.compile(
    r"^.{0,200}?(?:\d+%\|[^|]*\| ?\S+|\b\d[\d.]*[A-Za-z]{1,12}) \[[\d:]{5,}[<,][^\]]*\]"  # tqdm
    r"|^.{0,200}?(?:[━█]{5}|\[[=>. #]{10,}\]).*"
)
_WARNING = re.compile(r"^\S.{0,400}?:\d+: \w*Warning: .*\n(?:  \S.*\n)?", re.M)  # they have their own section
_NUMBER = r"\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?"
_TIME_UNIT = r"(?:[nuµμm]?s|secs?|(?:milli)?seconds?|mins?|minutes?|hours?)"
_TIME_WORD = r"(?:time|elapsed|took|eta|duration|latency|throughput)"
_TIMES = tuple(
    (re.compile(pattern), blank)
    for pattern, blank in (
        (rf"(?<![\w.])(?:\d+(?:h|m|min) ?){{0,2}}{_NUMBER} ?{_TIME_UNIT}(?!\w| ?[=:])", "<time>"),
        (rf"(?<![\w.]){_NUMBER} ?[A-Za-z]{{1,12}}(?:/| per ){_TIME_UNIT}\b(?! ?[=:])", "<rate>"),
        (rf"(?i)((?<![a-z]){_TIME_WORD}(?: \w+ ?:)?[ :=]+)\d[\d:.]*", r"\1<time>"),
        (rf"(?i)(\bms/\w+[ :=]+|\w/s(?:ec)?[ :=]+){_NUMBER}", r"\1<time>"),
    )
)
_TOKEN = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|\w+|\W)")

Lines = tuple[str, ...]
Rows = list[tuple[str, str]]


class Outputs(EvidenceKind):
    name = "output"
    heading = "Output that differs"
    counted_as = "with other output"

    def collect(self, job: JobSpec, folder: Path) -> Additions | None:
        return Additions() if job.suite.is_one_test else None

    def read(self, collected: Collected) -> Iterator[Record]:
        """A failure's output is shown with the failure."""
        if collected.result.tests and collected.result.tests[0].passed:
            installed = collected.environment.installed
            lines = _without_noise(collected.result.printed, installed.torch if installed else "")
            yield {"lines": [collected.clean(line) for line in lines]}

    def measured(self, job: JobResult) -> list[str]:
        return ["output"] if self.name in job.evidence else []

    def to_repeat(self, pair: Pair) -> Repeat | None:
        """One more run of each side shows what would differ even if torch did not."""
        return Repeat(whole=True) if not self._repeats(pair).repeats and self._rows(pair) else None

    def compare(self, pair: Pair) -> Iterator[Difference]:
        if rows := self._rows(pair):
            lines = self._lines(pair.candidate.evidence) or ()
            change = f"{count(len(rows), 'line')} of {max(len(lines), len(rows)):,} that {pair.job} printed"
            shown = rows if len(rows) <= _MOST_ROWS else [*rows[: _MOST_ROWS - 5], *rows[-5:]]
            data = {
                "torches": [pair.baseline_torch, pair.torch],
                "rows": [_around_the_change(*row) for row in shown],
                "differing": len(rows),
                "is_cut": _LEFT_OUT in lines,
                "is_repeated": bool(self._repeats(pair).repeats),
            }
            yield Difference("output", change, data=data, is_unproven=not data["is_repeated"])

    def show_difference(self, difference: Difference, detail: Detail) -> Iterator[Block]:
        data, most = difference.data, detail.items * 2
        if not detail.traces:
            return
        rows = data["rows"]
        if data["differing"] > min(most, len(rows)):
            last = min(5, most // 3)
            rows = [*rows[: min(most, len(rows)) - last], ["…", "…"], *rows[len(rows) - last :]]
        header = [Quoted(f"torch {version}") for version in data["torches"]]
        yield Grid(header, [[(Quoted(text), None) for text in row] for row in rows])
        if data["is_cut"]:
            yield Paragraph([f"Only the first and the last {_KEPT_AT_EACH_END} lines were compared."])
        if not data["is_repeated"]:
            yield Paragraph(["It ran once on each side, so some of this may differ between any two runs."])

    def _lines(self, evidence: Mapping[str, Sequence[Record]]) -> Lines | None:
        return next((tuple(record["lines"]) for record in evidence.get(self.name, ())), None)

    def _repeats(self, pair: Pair) -> Readings[Lines]:
        return Readings.of(pair.candidate.reruns, lambda rerun: self._lines(rerun.evidence))

    def _rows(self, pair: Pair) -> Rows:
        before, now = self._lines(pair.baseline.evidence), self._lines(pair.candidate.evidence)
        if before is None or now is None or before == now:
            return []
        repeats = self._repeats(pair)
        for again in repeats.before:
            before = _steady_part(before, again)
        for again in repeats.now:
            now = _steady_part(now, again)
        rows = []
        for old, new in _changed_blocks(before, now):
            rows += [row for row in zip_longest(old, new, fillvalue="") if not _may_be_equal(*row)]
        return rows


def _without_noise(printed: str, torch: str) -> list[str]:
    shown = []
    for line in _WARNING.sub("", printed.replace("\r\n", "\n")).split("\n"):
        # A carriage return draws the line again, so only its last state was left on the screen.
        if (last := line.rstrip("\r").rpartition("\r")[2]).strip():
            shown.append(last)
    if len(shown) > 4 * _KEPT_AT_EACH_END:  # so many that there is no time to clean them all
        shown = [*shown[: 2 * _KEPT_AT_EACH_END], _LEFT_OUT, *shown[-2 * _KEPT_AT_EACH_END :]]
    lines = [line for each in shown if (line := _clean(each, torch))]
    if len(lines) > 2 * _KEPT_AT_EACH_END + 1:
        return [*lines[:_KEPT_AT_EACH_END], _LEFT_OUT, *lines[-_KEPT_AT_EACH_END:]]
    return lines


def _clean(line: str, torch: str) -> str:
    line = _PROGRESS_BAR.sub("", plain(line[: 4 * _LONGEST_LINE]))
    line = without_incidentals(without_torch_version(without_folders(line), torch))
    return squeezed(with_rules(_TIMES, line))[:_LONGEST_LINE]


def _changed_blocks(one: Lines, other: Lines) -> Iterator[tuple[Lines, Lines]]:
    """Where two outputs of unequal length were cut, one has lines that the other merely lost."""
    for action, start, end, other_start, other_end in SequenceMatcher(None, one, other).get_opcodes():
        is_at_the_cut = _LEFT_OUT in one[max(0, start - 1) : end + 1]
        if action == "replace" or (action != "equal" and not is_at_the_cut):
            yield one[start:end], other[other_start:other_end]


def _steady_part(first: Lines, again: Lines) -> Lines:
    """`first`, without the lines that a run on the same torch lacks, and with the words that vary blanked."""
    kept: list[str] = []
    for action, start, end, other_start, other_end in SequenceMatcher(None, first, again).get_opcodes():
        if action == "equal":
            kept += first[start:end]
        elif action == "replace":
            kept += map(_common_words, first[start:end], again[other_start:other_end])
    return tuple(kept)


def _common_words(one: str, other: str) -> str:
    words, others = (_TOKEN.findall(line.replace(_VARIES, "\0")) for line in (one, other))
    if len(words) != len(others):
        return _VARIES
    return "".join(a if a == b != "\0" else _VARIES for a, b in zip(words, others, strict=True))


def _may_be_equal(one: str, other: str) -> bool:
    if one == other or _VARIES in (one, other):
        return True
    words, others = (_TOKEN.findall(line.replace(_VARIES, "\0")) for line in (one, other))
    return len(words) == len(others) and all(
        a == b or "\0" in (a, b) for a, b in zip(words, others, strict=True)
    )


def _around_the_change(one: str, other: str) -> list[str]:
    first = next((at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b), 0)
    start = first - _ROW_WIDTH // 3
    if start > 0 and max(len(one), len(other)) > _ROW_WIDTH:
        one, other = (f"…{line[start:]}" for line in (one, other))
    return [line if len(line) <= _ROW_WIDTH else f"{line[: _ROW_WIDTH - 1]}…" for line in (one, other)]
