"""A bisection for people: the answer, and a bug report for each break."""

import re
import shlex
from collections.abc import Iterator, Sequence

from pinbump.bisect.answer import Answer, Break, Trial
from pinbump.model.settings import Indexes
from pinbump.report.markdown import code_block, code_span
from pinbump.report.words import package_change
from pinbump.util.text import count, one_line
from pinbump.wheels.access import Access

_TESTS_SHOWN = 10
_CAUSES_SHOWN = 5
# An environment that is gone by now, on a machine that the report's reader does not have.
_ENVIRONMENT = re.compile(r"""[^\s"'(]{0,500}[/\\]site-packages[/\\]""")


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


def bug_report(answer: Answer, found: Break, repro_options: Sequence[str]) -> str:
    """Markdown. `repro_options` lead `pinbump repro` to the matrix and to this bisection's folder."""
    good, bad, first = answer.step(found.last_good), answer.step(found.first_bad), found.causes[0]
    since = f"between torch {good.version} and" if found.suspects else "in torch"
    facts = [f"Last good: {_wheel(good)}", f"First bad: {_wheel(bad)}{_or_earlier(found)}"]
    if good.outcome == "bad":
        facts.append(f"{good.version} already fails for another cause: {code_span(good.reason)}")
    facts += [f"Commits between them: {found.compare}"] if found.compare else []
    facts.append(f"Platform: {answer.place}")
    if changes := [package_change(name, *versions) for name, versions in found.differences.items()]:
        facts.append(f"Changed along with torch: {code_span(', '.join(changes))}")
    parts = [f"# Regression {since} {bad.version}: {code_span(one_line(first.headline, 120))}"]
    parts.append("\n".join(f"- {fact}" for fact in facts))
    for cause in found.causes[:_CAUSES_SHOWN]:
        more = len(cause.tests) - _TESTS_SHOWN
        tests = ", ".join(map(code_span, cause.tests[:_TESTS_SHOWN])) + (
            f" and {more} more" if more > 0 else ""
        )
        trace = _ENVIRONMENT.sub("", cause.trace)
        parts += [f"## {code_span(cause.headline)}", f"Fails: {tests}", code_block(trace)]
    repro = ["pinbump", "repro", bad.cell, first.suite, *filter(None, [first.nodeid]), *repro_options]
    accelerator = answer.place.partition(",")[0]
    commands = [_install(bad, accelerator), "", "# In the project, with every package as it was:"]
    parts += ["## To reproduce", code_block("\n".join([*commands, shlex.join(repro)]))]
    return "\n\n".join(parts) + "\n"


def _wheel(step: Trial) -> str:
    identity = [step.channel, step.commit and f"commit {code_span(step.commit)}"]
    identity += [step.sha256 and f"sha256 {code_span(step.sha256)}"]
    return f"torch {step.version} ({', '.join(filter(None, identity))})"


def _install(step: Trial, accelerator: str) -> str:
    """The report leaves this machine, so it names the public index and never the user's mirror."""
    index = Access(Indexes.pytorch, "", 0).index_url(step.channel, accelerator)
    return f"pip install torch=={step.version}{f' --index-url {index}' if index else ''}"
