"""A bump for people: as an outline for the terminal, and as the description of a pull request."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate

from pinbump.bump.lock_commands import locked_versions
from pinbump.bump.preparing import PreparedBump
from pinbump.bump.proposal import Proposal
from pinbump.model.blocks import Block, Bullets, Heading, Paragraph, Quoted, Verbatim, bullets, quoted_list
from pinbump.model.companions import comes_with_torch
from pinbump.model.triage import Triage
from pinbump.pins.rewrites import Rewrite, diff_of
from pinbump.report.markdown import markdown_of, render_markdown
from pinbump.util import secrets
from pinbump.util.text import count, one_line

DESCRIPTION_FILE, DIFF_FILE, SUMMARY_FILE = "pull-request.md", "bump.diff", "bump.md"
# GitHub takes 65,536 characters for a description. These share them out.
_REPORT_LIMIT, _DIFF_LIMIT, _LIST_LIMIT = 30_000, 12_000, 5_000
_ON_A_SCREEN = 1_000  # characters of the diff, and of each list


def title(proposal: Proposal) -> str:
    old, new = proposal.old, proposal.new
    origin = f" from {old.torch}" if old and old.torch != new.torch else ""
    channel = f" ({new.channel})" if old and old.channel != new.channel else ""
    python = f", and Python to {proposal.move.python}" if proposal.move.python else ""
    return f"Bump torch{origin} to {new.torch}{channel}{python}"


def _versions(proposal: Proposal) -> Iterator[str]:
    old, new = proposal.old, proposal.new
    yield f"torch {f'{old.torch} ({old.channel}) ' if old else ''}→ {new.torch} ({new.channel})"
    for name, decision in proposal.decisions.items():
        before = decision.before.version.removeprefix("==")
        yield f"{name} {before} → {decision.after.version}" if decision.moves else f"{name} stays at {before}"
    for name, version in proposal.move.others.items():
        yield f"{name} → {version}"


def _lock_summary(lock: Rewrite) -> str:
    before, after = (
        locked_versions(lock.file, each.data if each else b"") for each in (lock.before, lock.after)
    )
    changed = [name for name in sorted({*before, *after}) if before.get(name) != after.get(name)]
    said = []
    for name in sorted(changed, key=lambda name: not name.startswith("torch")):
        old, new = (" and ".join(side.get(name, ())) for side in (before, after))
        if not comes_with_torch(name):
            said.append(f"{name} {old} → {new}" if old and new else f"{name} {'added' if new else 'removed'}")
    if device := sum(map(comes_with_torch, changed)):
        said.append(f"{device} of torch's device packages")
    return f"{lock.file}: {', '.join(said) or 'no version changes'}"


def outline(
    proposal: Proposal, prepared: PreparedBump, remaining: list[str], diff_limit: int, list_limit: int
) -> list[Block]:
    """The limits are in characters. Locks are summed up, and have no diff here."""
    blocks: list[Block] = [Heading(1, [title(proposal)]), Bullets([[line] for line in _versions(proposal)])]
    edits = [each for each in prepared.rewrites if each.file not in prepared.locks]
    if edits:
        diff = secrets.mask(diff_of(edits, context=0))
        lines = [line for line in diff.splitlines() if not line.startswith(("--- a/", "@@ "))]
        shown = [line[:200] for line in lines[: _fitting(lines, diff_limit, 200)]]
        shown += [f"and {count(len(lines) - len(shown), 'more line')}"] if lines[len(shown) :] else []
        blocks += [Heading(2, [f"Edits to {count(len(edits), 'file')}"]), Verbatim("\n".join(shown), "diff")]
    lists = {
        "Locks": [_lock_summary(each) for each in prepared.rewrites if each.file in prepared.locks],
        "What changes elsewhere": prepared.elsewhere,
        "Left unchecked": prepared.unchecked,
        "Left alone": remaining,
    }
    for heading, items in lists.items():
        if lines := [one_line(line, 900) for line in items]:
            quoted = [[Quoted(line)] for line in lines]
            blocks += [Heading(2, [heading]), bullets(quoted, _fitting(lines, list_limit, 900))]
    return blocks


def _fitting(lines: Sequence[str], limit: int, longest: int) -> int:
    """How many lines fit. A short one counts for more than its length, as it takes a row too."""
    return sum(size <= limit for size in accumulate(max(40, min(len(line), longest)) for line in lines))


def on_terminal(proposal: Proposal, prepared: PreparedBump, remaining: list[str]) -> list[Block]:
    return outline(proposal, prepared, remaining, _ON_A_SCREEN, _ON_A_SCREEN)


def in_full(proposal: Proposal, prepared: PreparedBump, remaining: list[str]) -> str:
    return markdown_of(outline(proposal, prepared, remaining, sys.maxsize, sys.maxsize))


def pull_request(
    proposal: Proposal,
    prepared: PreparedBump,
    remaining: list[str],
    triage: Triage | None,
    after_bump: Sequence[Sequence[str]],
) -> str:
    """The description as Markdown, whose first line is the title."""
    blocks = outline(proposal, prepared, remaining, _DIFF_LIMIT, _LIST_LIMIT)
    if not triage:
        blocks.insert(2, Paragraph(["**Not validated.** The wheels exist, and no test was run on them."]))
    elif not triage.complete:
        blocks.insert(2, Paragraph(["**Validated in part.** Not every test of the matrix was run."]))
    if after_bump:
        commands = quoted_list([shlex.join(command) for command in after_bump], len(after_bump))
        blocks.append(Paragraph(["Then these ran, and no test has seen what they changed: ", *commands]))
    if not triage:
        return markdown_of(blocks)
    # The report's title becomes a heading of the third level.
    return f"{markdown_of([*blocks, Heading(2, ['Evidence'])])}\n##{render_markdown(triage, _REPORT_LIMIT)}"
