"""triage.html: one file that works offline. The markup, style and script are in templates/."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from pinbump.model.blocks import Detail, Quoted
from pinbump.model.triage import Category, Group, Triage, Verdict, worst
from pinbump.report import words
from pinbump.report.bug_report import bug_report_of
from pinbump.report.outline import difference_blocks, evidence_blocks
from pinbump.report.plot import drawn
from pinbump.util.text import count, printable

_MARKS = {Verdict.PASS: "✓", Verdict.REGRESSION: "✕", Verdict.INCONCLUSIVE: "?"}
# Per section. The rest start folded, which is what keeps thousands of causes quick to lay out.
_OPEN_ENTRIES = 10
_WEB_LINK = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)
# The environment's folder, at the start of a frame. It is the same on every line, and hides the file's name.
_ENVIRONMENT = re.compile(r'^( *File "|)(?:[./]|[A-Z]:)[^\n:"]{0,400}?site-packages(?=[/\\])', re.M)
_ERROR_LINES = re.compile(r"((?:^E(?: .*)?$\n?)+)", re.M)


@dataclass(frozen=True, slots=True)
class _Test:
    """One line under a cause: a test, and every cell in which it did the same."""

    label: str
    category: Category
    suite: str
    cells: list[str]
    remark: str


@dataclass(frozen=True)
class _Cause:
    group: Group
    anchor: str
    effect: Verdict | None
    tests: list[_Test]
    messages: list[tuple[str, str]]  # (side, text)
    bug_report: str
    places: list[str]


@dataclass(frozen=True)
class _Section:
    category: Category
    effect: Verdict | None
    size: str
    known: str  # the size of the part that is excused
    causes: list[_Cause]


def render_html(triage: Triage) -> str:
    sections = list(_sections(triage))
    causes = [cause for section in sections for cause in section.causes]
    return _page().render(
        triage=triage,
        sections=sections,
        difference_blocks=difference_blocks,
        evidence=list(evidence_blocks(triage, Detail())),
        anchors={cause.group.headline: cause.anchor for cause in reversed(causes)},
        categories=_categories(triage),
        jobs_with_findings=_jobs_with_findings(triage),
        stages=list(dict.fromkeys(stage for row in triage.grid for stage in row.seconds)),
    )


def _sections(triage: Triage) -> Iterator[_Section]:
    for category in Category:
        groups = [group for group in triage.causes if group.section is category]
        groups.sort(key=lambda group: bool(group.known))  # what blocks comes first
        causes = [
            _Cause(
                group,
                f"{category.value}-{place}",
                _blocking(group.effect),
                list(_tests(triage, group)),
                _messages(triage, group),
                bug_report_of(triage, group),
                words.places_of(triage, group),
            )
            for place, group in enumerate(groups, 1)
        ]
        if causes:
            effect = _blocking(*(cause.effect for cause in causes if cause.effect))
            known = words.size_words(triage, [group for group in groups if group.known])
            yield _Section(category, effect, words.size_words(triage, groups), known, causes)


def _blocking(*effects: Verdict) -> Verdict | None:
    """The worst effect, or none: a finding that does not block is still not green."""
    return None if (effect := worst(*effects)) is Verdict.PASS else effect


def _tests(triage: Triage, group: Group) -> Iterator[_Test]:
    found: dict[tuple[str, Category, str, str], list[str]] = {}
    for test in (triage.tests[place] for place in group.tests):
        note = " · ".join(words.remarks_on(test, group))
        found.setdefault((words.name_of(triage, test), test.category, test.suite, note), []).append(test.cell)
    for (label, category, suite, note), cells in found.items():
        remarks = (
            note,
            suite if len(group.suites) > 1 else "",
            f"in {', '.join(cells)}" if len(cells) < len(group.cells) else "",
        )
        yield _Test(label, category, suite, cells, " · ".join(filter(None, remarks)))


def _messages(triage: Triage, group: Group) -> list[tuple[str, str]]:
    traces = (group.baseline_trace or group.baseline_headline, group.trace)
    before, now = (_ENVIRONMENT.sub(r"\1…", trace) for trace in traces)
    if words.is_of_check(triage, group):
        sides = {"Details": now if now != group.headline else ""}
    elif group.section.meaning.on_baseline:
        sides = {"Baseline": before or (now if now != group.headline else "")}
    elif before == now:
        sides = {"Baseline and candidate": before}
    else:
        # The other new failures of this cause had no message on the baseline.
        baseline = "Baseline, of a changed test" if group.section is Category.NEW else "Baseline"
        sides = {baseline: before, "Candidate": now}
    return [(side, text) for side, text in sides.items() if text]


def _categories(triage: Triage) -> list[str]:
    """The choices of the category filter."""
    present = {test.category for test in triage.tests}
    others = {"problem": triage.problems, "observation": triage.observations}
    return [each.words for each in Category if each in present] + [name for name in others if others[name]]


def _jobs_with_findings(triage: Triage) -> set[tuple[str, str]]:
    jobs = {(cell, suite) for each in triage.problems for cell in each.cells for suite in each.suites}
    return jobs | {(test.cell, test.suite) for test in triage.tests}


@lru_cache(maxsize=1024)
def _token(name: str) -> str:
    """A name with no space in it, so that one attribute can list several."""
    return quote(name, errors="backslashreplace")


def _tokens(names: Iterable[str]) -> str:
    return " ".join(map(_token, names))


def _is_web_link(address: str) -> bool:
    return address.isprintable() and bool(_WEB_LINK.fullmatch(address))


def _relative_link(path: str) -> str:
    """A path as a link, or nothing if it could lead out of the report's folder."""
    leaves = path.startswith("/") or ".." in path.split("/") or ":" in path or "\\" in path
    return "" if leaves else _token(path)


def _printable(value: object) -> object:
    """Replace unprintable characters. Jinja calls this on every value before it escapes it."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _source(name: str) -> str:
    # Text mode turns CRLF into LF, as a browser does before it checks a hash.
    return (files("pinbump.report") / "templates" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _page() -> jinja2.Template:
    style, script = _source("page.css"), _source("page.js")
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        around_errors=_ERROR_LINES.split,
        class_name=lambda block: type(block).__name__,
        drawn=drawn,
        number="{:,}".format,
        relative_link=_relative_link,
        token=_token,
        tokens=_tokens,
        tone=lambda effect: effect.value if effect else "neutral",
    )
    environment.tests.update(web_link=_is_web_link, quoted=lambda part: isinstance(part, Quoted))
    environment.globals.update(
        Category=Category,
        DETAIL=Detail(),
        Verdict=Verdict,
        MARKS=_MARKS,
        OPEN_ENTRIES=_OPEN_ENTRIES,
        blocking=_blocking,
        count=count,
        words=words,
    )
    own = {"policy": Markup(policy), "style": Markup(style), "script": Markup(script)}
    return environment.get_template("page.html.j2", globals=own)
