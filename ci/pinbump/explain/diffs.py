"""The few lines that show how a function changed around one of its statements."""

import textwrap
from collections.abc import Sequence
from difflib import SequenceMatcher

from pinbump.explain.source import Statement

_CONTEXT = 1  # statements on each side of a change
_MOST_LINES = 14
_MOST_CHARACTERS = 160

Marked = tuple[str, Statement]  # "+", "-" or " "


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
