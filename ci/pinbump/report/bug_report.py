"""A bug report to paste into an issue: of a run's cause, or of a bisection's break."""

import re
import shlex
from collections.abc import Sequence

from pinbump.model.explanation import Explanation, TorchBuild
from pinbump.model.settings import Indexes
from pinbump.model.triage import Group, Triage
from pinbump.report import why
from pinbump.report.markdown import code_block, code_span, link
from pinbump.report.words import bug_report_file, package_change
from pinbump.util.text import one_line
from pinbump.wheels.access import Access

_TESTS_SHOWN = 10
# An environment that is gone by now, on a machine that the report's reader does not have.
_ENVIRONMENT = re.compile(r"""(?<![^\s"'(])(?:[^\s"'(]{0,500}[/\\])?site-packages[/\\]""")


def opening(since: str, headline: str, facts: Sequence[str]) -> list[str]:
    title = f"# Regression {since}: {code_span(one_line(headline, 120))}"
    return [title, "\n".join(f"- {fact}" for fact in facts)]


def wheel_words(build: TorchBuild) -> str:
    identity = [_plain(build.channel), build.commit and f"commit {code_span(build.commit)}"]
    identity += [build.sha256 and f"sha256 {code_span(build.sha256)}"]
    return f"torch {_plain(build.version)} ({', '.join(filter(None, identity))})"


def setting_facts(compare: str, platform: str, differences: dict[str, tuple[str, str]]) -> list[str]:
    facts = [f"Commits between them: {compare}"] if why.is_pytorch_link(compare) else []
    facts.append(f"Platform: {_plain(platform)}")
    changes = [package_change(name, *versions) for name, versions in differences.items() if name != "torch"]
    if changes:
        facts.append(f"Changed along with torch: {code_span(', '.join(changes))}")
    return facts


def failure_parts(headline: str, tests: Sequence[str], trace: str) -> list[str]:
    listed = ", ".join(map(code_span, tests[:_TESTS_SHOWN]))
    if len(tests) > _TESTS_SHOWN:
        listed += f" and {len(tests) - _TESTS_SHOWN} more"
    parts = [f"## {code_span(headline)}", f"Fails: {listed}"]
    return [*parts, code_block(_ENVIRONMENT.sub("", trace))] if trace else parts


def install_command(build: TorchBuild, accelerator: str) -> str:
    """The report leaves this machine, so it names the public index and never the user's mirror."""
    words = ["pip", "install", f"torch=={build.version}"]
    if build.channel in ("release", "test", "nightly"):
        words += ["--index-url", Access(Indexes.pytorch, "", 0).index_url(build.channel, accelerator)]
    return shlex.join(words)


def project_commands(build: TorchBuild, accelerator: str, repro: str) -> str:
    lines = [
        install_command(build, accelerator),
        "",
        "# In the project, with every package as it was:",
        repro,
    ]
    return code_block("\n".join(lines))


def bug_reports(triage: Triage) -> dict[str, str]:
    """Markdown, by its file's name in the run's folder."""
    reports: dict[str, str] = {}
    for group in triage.causes:
        if text := bug_report_of(triage, group):
            reports.setdefault(bug_report_file(group), text)
    return reports


def bug_report_of(triage: Triage, group: Group) -> str:
    """Nothing for a cause that was not explained, as only new and changed ones are."""
    sides = group.comparison
    if not sides:
        return ""
    differences = next((row.differences for row in triage.grid if row.cell == sides.cell), {})
    before = "Fails for another cause on" if group.baseline_headline else "Passes on"
    facts = [f"{before}: {wheel_words(sides.baseline)}", f"Fails on: {wheel_words(sides.candidate)}"]
    facts += setting_facts(sides.link, sides.platform, differences)
    since = f"between torch {_plain(sides.baseline.version)} and {_plain(sides.candidate.version)}"
    tests = list(dict.fromkeys(triage.tests[place].label for place in group.tests))
    parts = [
        *opening(since, group.headline, facts),
        *failure_parts(group.headline, tests, group.trace),
        *("## Suspect", *_suspect_parts(group)),
        "## To reproduce",
    ]
    if group.script:
        # torch comes last, since these packages may ask for another one.
        commands = [shlex.join(["pip", "install", *group.requirements])] if group.requirements else []
        commands += [install_command(sides.candidate, sides.accelerator), "python repro.py"]
        parts += [code_block("\n".join(commands)), "<details><summary>repro.py</summary>"]
        parts += [
            code_block(group.script, "python"),
            "</details>",
            "Or, in the project:",
            code_block(group.repro),
        ]
    else:
        parts.append(project_commands(sides.candidate, sides.accelerator, group.repro))
    return "\n\n".join(parts) + "\n"


def _suspect_parts(found: Explanation) -> list[str]:
    parts = []
    for suspect in found.suspects[:1]:
        place = link(code_span(why.place_of(suspect)), suspect.link)
        parts.append(f"{suspect.change.words.capitalize()}: {code_span(suspect.function)} at {place}")
        parts.append(code_block(suspect.diff, "diff"))
    if not found.suspects:
        parts.append(why.no_suspect_words(found))
        leads = [f"- {code_span(lead.subject)}: {code_span(lead.change)}" for lead in found.leads]
        parts += ["\n".join(leads)] if leads else []
    if origin := found.origin:
        parts.append(
            f"Reached from {code_span(why.place_of(origin))}: {code_span(origin.source)}".rstrip(": ")
        )
    return parts


def _plain(text: str) -> str:
    """A version or a platform reads best as it is, unless it holds anything that Markdown would act on."""
    return text if re.fullmatch(r"[\w .,+()-]*", text, re.A) else code_span(text)
