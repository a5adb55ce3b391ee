"""A bump for people: on the terminal, and as the description of a pull request."""

import shlex
from collections.abc import Iterator, Sequence

from pinbump.bump.preparing import PreparedBump
from pinbump.bump.proposal import Proposal
from pinbump.model.triage import Triage
from pinbump.pins.rewrites import diff_of
from pinbump.report.markdown import code_block, code_span, render_markdown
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
    """Markdown whose first line is the title."""
    parts = [f"# {title(proposal)}", "\n".join(f"- {line}" for line in versions(proposal))]
    if not triage:
        parts.append("**Not validated.** The wheels exist, and no test was run on them.")
    elif not triage.complete:
        parts.append("**Validated in part.** Not every test of the matrix was run.")
    for heading, lines in _lists(prepared, remaining).items():
        checklist = "\n".join(f"- [ ] {code_span(line)}" for line in lines)
        parts += [f"## {heading}", _within(checklist, _LIST_LIMIT)]
    parts += [
        f"## Edits to {count(len(prepared.rewrites), 'file')}",
        code_block(_within(diff_of(prepared.rewrites), _DIFF_LIMIT)),
    ]
    if after_bump:
        commands = ", ".join(code_span(shlex.join(command)) for command in after_bump)
        parts.append(f"Then these ran, and no test has seen what they changed: {commands}")
    if triage:
        parts.append(f"## Evidence\n\n##{render_markdown(triage, _REPORT_LIMIT).rstrip()}")
    return "\n\n".join(parts) + "\n"


def _within(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit].rpartition("\n")[0] + "\n\n(cut to fit)"
