"""A bump for people: on the terminal, and as the description of a pull request."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import accumulate

from pinbump.bump.preparing import PreparedBump
from pinbump.bump.proposal import Proposal
from pinbump.model.blocks import Block, Bullets, Heading, Paragraph, Quoted, Verbatim, bullets, quoted_list
from pinbump.model.triage import Triage
from pinbump.pins.rewrites import diff_of
from pinbump.report.markdown import markdown_of, render_markdown
from pinbump.util.text import count, one_line

DESCRIPTION_FILE = "pull-request.md"
# GitHub takes 65,536 characters for a description. These share them out.
_REPORT_LIMIT, _DIFF_LIMIT, _LIST_LIMIT = 33_000, 15_000, 7_000


def title(proposal: Proposal) -> str:
    old, new = proposal.old, proposal.new
    origin = f" from {old.torch}" if old and old.torch != new.torch else ""
    channel = f" ({new.channel})" if old and old.channel != new.channel else ""
    return f"Bump torch{origin} to {new.torch}{channel}"


def versions(proposal: Proposal) -> Iterator[str]:
    old, new = proposal.old, proposal.new
    yield f"torch {f'{old.torch} ({old.channel}) ' if old else ''}→ {new.torch} ({new.channel})"
    for name, decision in proposal.decisions.items():
        before = decision.before.version.removeprefix("==")
        yield f"{name} {before} → {decision.after.version}" if decision.moves else f"{name} stays at {before}"
    for name, version in proposal.move.others.items():
        yield f"{name} → {version}"


def on_terminal(proposal: Proposal, prepared: PreparedBump, remaining: list[str]) -> str:
    parts = ["\n".join(versions(proposal)), diff_of(prepared.rewrites).rstrip("\n")]
    for heading, lines in _lists(prepared, remaining).items():
        parts.append("\n  ".join([f"{heading}:", *lines]))
    return "\n\n".join(filter(None, parts))


def _lists(prepared: PreparedBump, remaining: list[str]) -> dict[str, list[str]]:
    lists = {"Left unchecked": [one_line(line, 900) for line in prepared.unchecked], "Left alone": remaining}
    return {heading: lines for heading, lines in lists.items() if lines}


def pull_request(
    proposal: Proposal,
    prepared: PreparedBump,
    remaining: list[str],
    triage: Triage | None,
    after_bump: Sequence[Sequence[str]],
) -> str:
    """The description as Markdown, whose first line is the title."""
    blocks: list[Block] = [Heading(1, [title(proposal)]), Bullets([[line] for line in versions(proposal)])]
    if not triage:
        blocks.append(Paragraph(["**Not validated.** The wheels exist, and no test was run on them."]))
    elif not triage.complete:
        blocks.append(Paragraph(["**Validated in part.** Not every test of the matrix was run."]))
    for heading, lines in _lists(prepared, remaining).items():
        sizes = accumulate(len(line) + len("- [ ] `` ") for line in lines)
        fitting = sum(size <= _LIST_LIMIT for size in sizes)
        blocks += [Heading(2, [heading]), bullets([["[ ] ", Quoted(line)] for line in lines], fitting)]
    blocks.append(Heading(2, [f"Edits to {count(len(prepared.rewrites), 'file')}"]))
    blocks.append(Verbatim(_within(diff_of(prepared.rewrites), _DIFF_LIMIT)))
    if after_bump:
        commands = quoted_list([shlex.join(command) for command in after_bump], len(after_bump))
        blocks.append(Paragraph(["Then these ran, and no test has seen what they changed: ", *commands]))
    if not triage:
        return markdown_of(blocks)
    # The report's title becomes a heading of the third level.
    return f"{markdown_of([*blocks, Heading(2, ['Evidence'])])}\n##{render_markdown(triage, _REPORT_LIMIT)}"


def _within(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit].rpartition("\n")[0] + "\n\n(cut to fit)"
