"""A bisection for people: the answer, and a bug report for each break."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from pinbump.bisect.answer import Answer, Break
from pinbump.model.blocks import Heading, Line, Quoted, Verbatim
from pinbump.report.bug_report import (
    failure_blocks,
    install_command,
    opening,
    project_commands,
    setting_facts,
    wheel_words,
)
from pinbump.report.markdown import markdown_of
from pinbump.util.text import count, one_line

_CAUSES_SHOWN = 5


def summary(answer: Answer) -> Iterator[str]:
    yield f"{count(len(answer.breaks), 'break')} found in {count(len(answer.steps), 'step')} ({answer.place})"
    for number, found in enumerate(answer.breaks, 1):
        yield ""
        if len(answer.breaks) > 1:
            yield f"Break {number}"
        fails = answer.step(found.last_good).outcome == "bad"
        yield f"  last good  {found.last_good}{' (it fails for an earlier cause)' if fails else ''}"
        yield f"  first bad  {found.first_bad}{_or_earlier(found)}"
        if found.compare:
            yield f"  compare    {found.compare}"
        yield from (f"  cause      {one_line(cause.headline)}" for cause in found.causes[:_CAUSES_SHOWN])
    if answer.skipped or answer.notes:
        yield ""
    yield from (f"Skipped {version}: {one_line(answer.step(version).reason)}" for version in answer.skipped)
    yield from (f"{note}." for note in answer.notes)


def _or_earlier(found: Break) -> str:
    return f", or one that gave no answer: {', '.join(found.suspects)}" if found.suspects else ""


def bug_report(answer: Answer, found: Break, repro_options: Sequence[str], scripts: Mapping[str, str]) -> str:
    """A break's bug report as Markdown. `repro_options` lead `pinbump repro` to this bisection's folder."""
    good, bad, first = answer.step(found.last_good), answer.step(found.first_bad), found.causes[0]
    since = f"between torch {good.version} and" if found.suspects else "in torch"
    facts: list[Line] = [
        ["Last good: ", *wheel_words(good.build)],
        ["First bad: ", *wheel_words(bad.build), _or_earlier(found)],
    ]
    if good.outcome == "bad":
        facts.append([f"{good.version} already fails for another cause: ", Quoted(good.reason)])
    facts += setting_facts(found.compare, answer.place, found.differences)
    blocks = list(opening([f"{since} {bad.version}"], first.headline, facts))
    for cause in found.causes[:_CAUSES_SHOWN]:
        blocks += failure_blocks(cause.headline, cause.tests, cause.trace)
    repro = ["pinbump", "repro", bad.cell, first.suite, *filter(None, [first.nodeid]), *repro_options]
    accelerator = answer.place.partition(",")[0]
    blocks.append(Heading(2, ["To reproduce"]))
    if first.suite in scripts:
        blocks += [
            Verbatim(install_command(bad.build, accelerator)),
            Verbatim(scripts[first.suite], "python"),
        ]
    else:
        blocks.append(project_commands(bad.build, accelerator, shlex.join(repro)))
    return markdown_of(blocks)
