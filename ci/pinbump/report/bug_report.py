"""A bug report to paste into an issue: of a run's cause, or of a bisection's break."""

import re
import shlex
from collections.abc import Iterator, Sequence

from pinbump.model.blocks import (
    Block,
    Bullets,
    Detail,
    Heading,
    Line,
    Paragraph,
    Quoted,
    Verbatim,
    quoted_list,
)
from pinbump.model.companions import is_for_a_gpu
from pinbump.model.explanation import Comparison, Explanation, TorchBuild
from pinbump.model.settings import Indexes
from pinbump.model.triage import Group, Triage
from pinbump.report import words
from pinbump.report.markdown import markdown_of
from pinbump.report.outline import finding_blocks
from pinbump.util.text import one_line
from pinbump.wheels.access import Access

_TESTS_SHOWN = 10
# An environment that is gone by now, on a machine that the report's reader does not have.
_ENVIRONMENT = re.compile(r"""(?<![^\s"'(])(?:[^\s"'(]{0,500}[/\\])?site-packages[/\\]""")


def opening(since: Line, headline: str, facts: Sequence[Line]) -> Iterator[Block]:
    yield Heading(1, ["Regression ", *since, ": ", Quoted(one_line(headline, 120))])
    yield Bullets(facts)


def wheel_words(build: TorchBuild) -> list[str]:
    identity = [", ", _plain(build.channel)] if build.channel else []
    for label, value in (("commit ", build.commit), ("sha256 ", build.sha256)):
        if value:
            identity += [", ", label, Quoted(value)]
    return ["torch ", _plain(build.version), " (", *identity[1:], ")"]


def setting_facts(compare: str, platform: str, differences: dict[str, tuple[str, str]]) -> Iterator[Line]:
    if words.is_pytorch_link(compare):
        yield [f"Commits between them: {compare}"]
    yield ["Platform: ", _plain(platform)]
    changes = [
        words.package_change(name, *versions) for name, versions in differences.items() if name != "torch"
    ]
    if changes:
        yield ["Changed along with torch: ", Quoted(", ".join(changes))]


def failure_blocks(headline: str, tests: Sequence[str], trace: str) -> Iterator[Block]:
    yield Heading(2, [Quoted(headline)])
    yield Paragraph(["Fails: ", *quoted_list(tests, _TESTS_SHOWN)])
    if trace:
        yield Verbatim(_ENVIRONMENT.sub("", trace))


def install_command(build: TorchBuild, accelerator: str) -> str:
    """A command that installs this torch. It names the public index, since the report leaves this machine."""
    command = ["pip", "install", f"torch=={build.version}"]
    if build.channel in ("release", "test", "nightly"):
        command += ["--index-url", Access(Indexes.pytorch, "", 0).index_url(build.channel, accelerator)]
    return shlex.join(command)


def project_commands(build: TorchBuild, accelerator: str, repro: str) -> Verbatim:
    install = install_command(build, accelerator)
    return Verbatim(f"{install}\n\n# In the project, with every package as it was:\n{repro}")


def bug_reports(triage: Triage) -> dict[str, str]:
    """Each bug report's Markdown and its script, by the name of its file in the run's folder."""
    reports: dict[str, str] = {}
    for group in triage.causes:
        if text := bug_report_of(triage, group):
            reports.setdefault(words.bug_report_file(group), text)
            if group.script:
                reports.setdefault(words.script_file(group), f"# Written by pinbump.\n{group.script}")
    return reports


def bug_report_of(triage: Triage, group: Group) -> str:
    """A cause's bug report as Markdown. Only one that may be torch's fault has one."""
    sides = group.comparison
    return markdown_of(_outline(triage, group, sides)) if sides and group.offers_bug_report else ""


def _outline(triage: Triage, group: Group, sides: Comparison) -> Iterator[Block]:
    differences = next((row.differences for row in triage.grid if row.cell == sides.cell), {})
    if sides.accelerator == "cpu":
        differences = {name: both for name, both in differences.items() if not is_for_a_gpu(name)}
    before = "Fails for another cause on: " if group.baseline_headline else "Passes on: "
    facts = [[before, *wheel_words(sides.baseline)], ["Fails on: ", *wheel_words(sides.candidate)]]
    since = ["between torch ", _plain(sides.baseline.version), " and ", _plain(sides.candidate.version)]
    yield from opening(
        since, group.headline, [*facts, *setting_facts(sides.link, sides.platform, differences)]
    )
    tests = list(dict.fromkeys(triage.tests[place].label for place in group.tests))
    yield from failure_blocks(group.headline, tests, group.trace)
    yield from _cause(group)
    yield from _to_reproduce(group, sides)
    if group.environment:
        yield Heading(2, ["Versions"])
        yield Verbatim(group.environment, folded_as="python -m torch.utils.collect_env")


def _to_reproduce(group: Group, sides: Comparison) -> Iterator[Block]:
    yield Heading(2, ["To reproduce"])
    if not group.script:
        yield project_commands(sides.candidate, sides.accelerator, group.repro)
        return
    # torch comes last, since these packages may ask for another one.
    commands = [shlex.join(["pip", "install", *group.requirements])] if group.requirements else []
    commands += [install_command(sides.candidate, sides.accelerator), "python repro.py"]
    yield Verbatim("\n".join(commands))
    yield Verbatim(group.script, "python", folded_as="repro.py")
    yield Paragraph(["Or, in the project:"])
    yield Verbatim(group.repro)


def _cause(found: Explanation) -> Iterator[Block]:
    yield Heading(2, ["Cause"])
    yield from finding_blocks(found, Detail())
    if found.leads:
        yield Bullets([[Quoted(lead.subject), ": ", Quoted(lead.change)] for lead in found.leads])
    if origin := found.origin:
        source = [": ", Quoted(origin.source)] if origin.source else []
        yield Paragraph(["Reached from ", Quoted(words.place_of(origin)), *source])


def _plain(text: str) -> str:
    """Leave a version or a platform unquoted, unless it holds anything that Markdown would act on."""
    return text if re.fullmatch(r"[\w .,+()-]*", text, re.A) else Quoted(text)
