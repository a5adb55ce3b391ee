"""Which of torch's changes an experiment should try, and how a report shows one."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pinbump.causes.frames import Frame
from pinbump.explain.changes import CodeChange, CodeStatement, short_diff
from pinbump.explain.torches import Torches, line_link
from pinbump.model.explanation import Comparison, Novelty, Suspect

_CHECK = re.compile(r"raise\b|assert\b|[\w.]*(?:check|assert)\w*\(")
_GRAPH_NOISE = re.compile(
    r" : \[(?:num_users|#users)=\d+\]|call_function|target=|torch\.ops\.|, kwargs = \{\}"
)
_NOVELTIES = {
    "function": Novelty.CHANGED_FUNCTION,
    "value": Novelty.CHANGED_VALUE,
    "statement": Novelty.CHANGED_VALUE,
    "removed": Novelty.REMOVED,
    "added": Novelty.NEW_FUNCTION,
}


@dataclass
class WhatRan:
    """What a test ran on one side, from the notes of incell/pinbump_trials/watching.py."""

    functions: dict[str, set[int]] = field(default_factory=dict)  # their first lines, by installed file
    names: set[str] = field(default_factory=set)  # that those functions use
    modules: dict[str, str] = field(default_factory=dict)  # the installed ones, in order, with their files
    graphs: list[str] = field(default_factory=list)
    failure: str = ""

    @classmethod
    def of(cls, notes: Iterable[Any]) -> "WhatRan":
        listing = cls()
        for kind, *parts in notes:
            if kind == "ended":
                listing.failure = listing.failure or parts[0]
            elif kind == "graph":
                listing.graphs.append(_GRAPH_NOISE.sub("", parts[0]))
            elif kind == "ran":
                for file, rows in parts[0].items():
                    listing.functions.setdefault(_installed(file), set()).update(rows)
                listing.names.update(parts[1])
                listing.modules |= {name: path for name, file in parts[2] if (path := _installed(file))}
        return listing

    def ran(self, file: str, statements: Sequence[CodeStatement]) -> bool:
        rows = self.functions.get(file, ())
        return any(row in each.rows for each in statements for row in rows)


def _installed(file: str) -> str:
    return Frame(file.replace("\\", "/"), 0).installed_path


def to_try(
    torches: Torches, old: WhatRan, new: WhatRan, frames: Sequence[Frame], error: str
) -> list[list[CodeChange]]:
    """The changes that the test met, in groups from the likeliest to the least likely.

    Those that the error or the traceback names come first, then functions, then values, then all else.
    """
    files = dict.fromkeys([*(each.installed_path for each in frames), *new.modules.values()])
    files |= dict.fromkeys(old.modules.values())
    changes = [change for file in files for change in torches.changes_in(file)]
    link_needs(changes)
    names = old.names | new.names
    names |= {each.word for each in changes if each.kind == "value" and _went_into_another(each)}
    added = {change.word for change in changes if change.kind == "added"}
    overridden = added & {name for file in old.functions for name in _names_that_ran(torches, file, old)}
    met = [each for each in changes if _was_met(each, old, new, names, overridden) and each.is_real]
    said = set(re.findall(r"\w+", error)) & names
    groups = [
        [
            *(change for change in changes if change.kind == "removed" and change.word in said),
            *(change for frame in frames for change in met if _holds(change, frame)),
        ],
        [change for change in met if change.kind == "function"],
        [change for change in met if change.kind in ("value", "removed")],
        met,
    ]
    seen: set[CodeChange] = set()
    for place, group in enumerate(groups):
        groups[place] = [change for change in dict.fromkeys(group) if change not in seen]
        seen.update(group)
    return groups


def _was_met(change: CodeChange, old: WhatRan, new: WhatRan, names: set[str], overridden: set[str]) -> bool:
    if not change.key:
        return True
    has_run = old.ran(change.file, change.old) or new.ran(change.file, change.new)
    if change.kind == "added" and change.new[0].is_function:
        # New code that is called by name is put back with its caller. An override or a table has none.
        if len(change.key) > 1:
            return has_run and (change.word.startswith("__") or change.word in overridden)
        return (
            has_run and bool(getattr(change.new[0].node, "decorator_list", ())) and change.word not in names
        )
    if change.kind == "function" or any(each.is_function for each in change.old):
        is_named = change.word in new.names and not change.word.startswith("__")  # as any class's may be
        return has_run or (change.kind == "removed" and is_named)
    if not change.key[-1].isidentifier():
        return change.word in names or change.key[-1].partition(".")[0] in names
    if change.kind == "removed":
        return change.word in new.names and not (change.old[0].imported and "__init__" not in change.file)
    return change.kind == "value" and (has_run or change.word in names)


def _went_into_another(value: CodeChange) -> bool:
    """Whether its file uses it outside the body of any function: for a default, or in another value."""
    if len(value.key) > 1 or value.new[0].imported or not value.word.isidentifier():
        return False
    use = rf"(?m)^(?:\w+(?:: .*)? = |(?: {{4}})?def | +\w+: .* = ).*\b{value.word}\b"
    return bool(re.search(use, "\n".join(value.new[0].lines[value.new[0].rows.stop - 1 :])))


def _names_that_ran(torches: Torches, file: str, listing: WhatRan) -> set[str]:
    lines = (torches.old.text(file) or "").split("\n") if torches.holds(file) else []
    starts = ("\n".join(lines[row - 1 : row + 5]) for row in listing.functions[file])
    return {found[1] for text in starts if (found := re.search(r"def (\w+)", text))}


def link_needs(changes: Sequence[CodeChange]) -> None:
    """Old code may use names that the new torch has lost: any of its own file's, or another's definitions."""
    removed = defaultdict(list)
    for change in changes:
        if change.kind == "removed" and (not change.key or not change.key[-1].endswith(")")):
            removed[change.word].append(change)
    for change in changes:
        used = {name for each in change.old for name in each.names}
        change.needs = [
            lost
            for name in sorted(used.intersection(removed))
            for lost in removed[name]
            if lost is not change and _can_use(change, lost)
        ]


def _can_use(change: CodeChange, lost: CodeChange) -> bool:
    if len(lost.key) > 1:  # a common name may be any other class's
        is_its_own = lost.key[:-1] == change.key[:-1] or lost.word.count("_") > 1
        return is_its_own and not lost.word.startswith("__")
    return lost.file == change.file or not lost.old or not lost.old[0].imported


def _holds(change: CodeChange, frame: Frame) -> bool:
    return change.file == frame.installed_path and any(frame.line in each.rows for each in change.new)


def suspect_of(change: CodeChange, sides: Comparison) -> Suspect:
    """A proven one. A removed import is shown as the definition that went with it."""
    change = next((each for each in change.needs if not change.new and each.word == change.word), change)
    diff, line = change.diff()
    link = line_link(sides.candidate if change.new else sides.baseline, change.file, line)
    return Suspect(change.file, change.name, line, _NOVELTIES[change.kind], diff, link, proven=True)


def new_check(torches: Torches, frames: Sequence[Frame], sides: Comparison) -> Suspect | None:
    """The check that raised the error, if the baseline's version of its function lacks it."""
    for frame in frames:
        change = next(
            (each for each in torches.changes_in(frame.installed_path) if _holds(each, frame)), None
        )
        if change and change.kind == "function" and change.is_real:
            function = next(each for each in change.new if frame.line in each.rows)
            around = [
                CodeStatement(node, function.lines)
                for node in ast.walk(function.node)
                if isinstance(node, ast.stmt) and node.lineno <= frame.line <= (node.end_lineno or 0)
            ]
            is_new = around and not any(around[-1].meaning in each.meaning for each in change.old)
            if is_new and _CHECK.match(around[-1].source.lstrip()):
                link = line_link(sides.candidate, change.file, frame.line)
                return Suspect(
                    change.file, change.name, frame.line, Novelty.NEW_STATEMENT, change.diff()[0], link
                )
        if not _CHECK.match(frame.source):  # a helper such as `torch._check` raises for its caller
            break
    return None


def graphs_diff(old: Sequence[str], new: Sequence[str]) -> str:
    """Of the first exported graph that differs."""
    for before, now in zip(old, new, strict=False):
        if before != now:
            return short_diff(*([line.strip() for line in each.splitlines()] for each in (before, now)))
    return ""
