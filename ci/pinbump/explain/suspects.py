"""Which of torch's frames on a traceback run code that the baseline's torch does not have."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from pinbump.causes.frames import Frame
from pinbump.explain.source import MODULE, Statement, TorchFunction
from pinbump.explain.torches import TorchSource
from pinbump.model.explanation import Novelty, Suspect

_MOST_SUSPECTS = 5
# With more namesakes than this, as `forward` has, one that matches is chance and not a move.
_MOST_NAMESAKES = 8
_ALIKE = 0.5  # the share of its statements that a function keeps, if it was moved and also edited
_CONTEXT = 1  # statements on each side of a change
_MOST_LINES = 14
_MOST_CHARACTERS = 160

Marked = tuple[str, Statement]  # "+", "-" or " "


@dataclass(frozen=True)
class _Edit:
    """A function that is not what it was."""

    old: TorchFunction | None
    new: TorchFunction

    @cached_property
    def marked(self) -> list[Marked]:
        return aligned(self.old.statements if self.old else [], self.new.statements)

    @cached_property
    def surplus(self) -> Counter[str]:
        """How many more times each statement is there than before. Below zero for one that left."""
        counts = Counter(each.key for each in self.new.statements)
        counts.subtract(each.key for each in (self.old.statements if self.old else []))
        return counts

    def adds(self, statement: Statement) -> bool:
        inserted = any(sign == "+" and each is statement for sign, each in self.marked)
        return inserted and self.surplus[statement.key] > 0


class TorchComparison:
    """Remembers each function that it has compared, since most tracebacks share most of their frames."""

    def __init__(self, old: TorchSource, new: TorchSource) -> None:
        self._old, self._new = old, new
        self._edits: dict[TorchFunction, _Edit | None] = {}

    def suspects(self, frames: Sequence[Frame]) -> tuple[list[Suspect], int]:
        """The likeliest first, and how many frames could not be compared. `frames` start at the error."""
        if not self._old.is_present:
            return [], len(frames)
        edited: list[tuple[Frame, _Edit]] = []
        uncompared = 0
        for frame in frames:
            try:
                if edit := self._edit_at(frame):
                    edited.append((frame, edit))
            except (OSError, SyntaxError, ValueError, RecursionError):
                uncompared += 1
        # A statement that left one of these functions for another, such as a new helper, has only moved.
        moved = {key for _, edit in edited for key, surplus in edit.surplus.items() if surplus < 0}
        found = [suspect for frame, edit in edited if (suspect := _suspect(frame, edit, moved))]
        found.sort(key=lambda suspect: suspect.change is Novelty.CHANGED_FUNCTION)
        once: dict[tuple[str, str], Suspect] = {}
        for suspect in found:
            once.setdefault((suspect.file, suspect.function), suspect)
        return list(once.values())[:_MOST_SUSPECTS], uncompared

    def _edit_at(self, frame: Frame) -> _Edit | None:
        path = frame.installed_path
        new, old = self._new.file(path), self._old.file(path)
        if not new or not path.endswith(".py") or frame.line > len(new.lines):
            raise FileNotFoundError(path)
        if old and old.text == new.text:
            return None
        function = new.top_level if frame.function == MODULE else new.function_at(frame.line)
        if function not in self._edits:
            self._edits[function] = self._compare(path, function)
        return self._edits[function]

    def _compare(self, path: str, function: TorchFunction) -> _Edit | None:
        earlier = self._earlier_versions(path, function)
        if any(each.text == function.text for each in earlier):
            return None
        shape = function.shape
        if any(each.shape == shape for each in earlier):
            return None
        return _Edit(max(earlier, key=lambda each: _likeness(each, function), default=None), function)

    def _earlier_versions(self, path: str, function: TorchFunction) -> list[TorchFunction]:
        """What the function may have been on the baseline: under its name, under another, or elsewhere."""
        old = self._old.file(path)
        if function.name == MODULE:
            return [old.top_level] if old else []
        before = old.functions if old else []
        if in_place := [each for each in before if each.qualified_name == function.qualified_name]:
            return in_place
        remaining = {each.qualified_name for each in function.file.functions}
        gone = [each for each in before if each.qualified_name not in remaining]
        if renamed := [each for each in gone if each.name == function.name or _is_copy(each, function)]:
            return renamed
        return self._in_other_files(function)

    def _in_other_files(self, function: TorchFunction) -> list[TorchFunction]:
        found = []
        for place, (path, namesake) in enumerate(self._old.functions_named(function.name)):
            if place == _MOST_NAMESAKES:
                break
            if _likeness(namesake, function) < _ALIKE:
                continue
            now = self._new.file(path)
            stayed = now and any(each.qualified_name == namesake.qualified_name for each in now.functions)
            if namesake.shape == function.shape or not stayed:
                found.append(namesake)
        return found


def _is_copy(one: TorchFunction, other: TorchFunction) -> bool:
    shorter, longer = sorted((len(one.text), len(other.text)))
    return longer < 1.5 * shorter and one.shape == other.shape  # the lengths save most of the parsing


def _likeness(one: TorchFunction, other: TorchFunction) -> float:
    return SequenceMatcher(None, one.shape, other.shape).quick_ratio()


def _suspect(frame: Frame, edit: _Edit, moved: set[str]) -> Suspect | None:
    statements = edit.new.statements
    started = [each for each in statements if each.rows and each.rows.start <= frame.line]
    if not started:
        return None
    statement = started[-1]
    if edit.adds(statement) and statement.key not in moved:
        change = Novelty.NEW_STATEMENT if edit.old or edit.new.name == MODULE else Novelty.NEW_FUNCTION
    elif edit.new.name == MODULE:
        return None  # nearly every module has changed somewhere
    else:
        change = Novelty.CHANGED_FUNCTION
    return Suspect(
        frame.installed_path, edit.new.name, frame.line, change, short_diff(edit.marked, statement)
    )


def aligned(old: Sequence[Statement], new: Sequence[Statement]) -> list[Marked]:
    """Every statement of both versions. Indentation counts only where nothing else differs."""
    before, after = [each.key for each in old], [each.key for each in new]
    if before == after:
        before, after = ([f"{each.depth} {each.key}" for each in side] for side in (old, new))
    marked: list[Marked] = []
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    for action, old_start, old_end, start, end in matcher.get_opcodes():
        if action != "equal":
            marked += [("-", each) for each in old[old_start:old_end]]
        marked += [(" " if action == "equal" else "+", each) for each in new[start:end]]
    return marked


def short_diff(marked: Sequence[Marked], statement: Statement) -> str:
    """The change at the statement, or else the last one that ran before it, or else the first after it."""
    place = next(at for at, (sign, each) in enumerate(marked) if each is statement and sign != "-")
    changes = [at for at, (sign, _) in enumerate(marked) if sign != " "]
    if not changes:
        return ""
    focus = max((at for at in changes if at <= place), default=changes[0])
    start = end = focus
    while start - 1 in changes:
        start -= 1
    while end + 1 in changes:
        end += 1
    wanted = range(max(0, start - _CONTEXT), min(len(marked), end + _CONTEXT + 1))
    # What the statement replaced says more than its other neighbours do.
    replaced = [at for at in wanted if marked[at][0] == "-"][:2]
    chosen: list[int] = []
    room = _MOST_LINES
    for at in dict.fromkeys([focus, *replaced, *sorted(wanted, key=lambda at: abs(at - focus))]):
        room -= min(len(marked[at][1].lines), _MOST_LINES // 2)
        if room < 0:
            break
        chosen.append(at)
    return _drawn(marked, sorted(chosen), changes)


def _drawn(marked: Sequence[Marked], chosen: list[int], changes: list[int]) -> str:
    rows: list[tuple[str, str]] = []
    for at in chosen:
        sign, statement = marked[at]
        if rows and at - 1 not in chosen:
            rows.append(("", ""))
        rows += [(sign, line) for line in statement.lines[: _MOST_LINES // 2]]
        if len(statement.lines) > _MOST_LINES // 2:
            rows.append(("", ""))
    if chosen[-1] + 1 in changes and rows[-1][0]:
        rows.append(("", ""))
    code = textwrap.dedent("\n".join(line for _, line in rows)).split("\n")
    lines = [f"{sign} {line}" if sign else "  ..." for (sign, _), line in zip(rows, code, strict=True)]
    return "\n".join(line[:_MOST_CHARACTERS] for line in lines)
