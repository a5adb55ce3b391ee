"""The api check: whether each use of torch in the source would still work in this cell.

A result's key comes from the source alone. It is thus the same in every cell, whatever that cell's torch has.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.version import Version

from pinbump.checks.changes import ChangeRow, changes_named
from pinbump.checks.conditions import Conditions, Truth, all_hold, questions_of
from pinbump.checks.guards import Term
from pinbump.checks.links import Condition, Links
from pinbump.checks.lookups import Lookup, Questions
from pinbump.checks.scopes import root_of
from pinbump.checks.sources import PROJECT, SourceFile, heading
from pinbump.checks.walker import ASSIGNMENT, IMPORT
from pinbump.model.outcomes import Advisory, Outcome, Place, TestResult
from pinbump.model.results import own_failure
from pinbump.util.text import one_line

_TENSOR = "torch:Tensor()"
_ANY_CALL = "(*_, **_)"
_BUILTIN_METHODS = {name for kind in (str, bytes, list, dict, set) for name in dir(kind)}
_EFFECTS = {"breaks": None, "differs": Advisory.DIFFERS, "deprecated": Advisory.DEPRECATED}
_PRIVATE_NAME = re.compile(r"\btorch\w*(?:\.\w+)*\._[A-Za-z][\w.]*\w")
_LONGEST_ADVICE = 600
_MOST_GUESSED_PLACES = 10


class _Site(NamedTuple):
    """Uses that get the same verdict."""

    owner: str
    advisory: Advisory | None
    name: str
    form: str
    survives_absence: bool
    survives_refusal: bool
    conditions: tuple[int, ...]  # places in Usage._terms
    literals: str


class _Subject(NamedTuple):
    """Uses that are reported together."""

    owner: str
    advisory: Advisory | None
    label: str


@dataclass
class _Evidence:
    error: str = ""
    sure: bool = True
    advice: str = ""
    fallback_advice: str = ""
    defaults: dict[str, str] = field(default_factory=dict)
    places: set[tuple[str, int]] = field(default_factory=set)  # of the uses that fail
    calls: set[tuple[str, int]] = field(default_factory=set)  # of those that leave out `defaults`


@functools.cache
def dotted(name: str) -> str:
    """A name as a reader would write it. An instance's attribute goes by its class."""
    return re.sub(r"(\b[A-Z]\w*)\(\)", r"\1", name.replace(":", ".").removesuffix("."))


class Usage:
    """What a cell's source asks of torch, and of the packages that build on it."""

    def __init__(
        self, files: Sequence[SourceFile], roots: Collection[str], dependencies: Collection[str] = ()
    ):
        """`dependencies` are the top-level modules of the installed packages that use torch."""
        self._roots = roots
        self._links = Links(files, roots)
        self._terms: list[Term] = []
        self._term_places: dict[tuple[int, int], int | None] = {}
        self._sites: dict[_Site, list[tuple[str, int]]] = defaultdict(list)
        self._guesses: dict[_Site, list[tuple[str, int]]] = defaultdict(list)
        own = [file for file in files if file.owner == PROJECT]
        for file in files:
            uses = list(self._links.torch_uses(file))
            if file.owner == PROJECT:
                imports = self._links.outside_imports(file)
                uses += [(use, lines, ()) for use, lines in imports if root_of(use.name) in dependencies]
            for (name, form, _, absence, refusal, places, literals), lines, others in uses:
                tests = (
                    self._tests([*others, *((file, place) for place in places)]) if others or places else ()
                )
                form = "" if form == IMPORT else form
                site = _Site(file.owner, file.advisory, name, form, absence, refusal, tests, literals)
                self._sites[site] += [(file.path, line) for line in lines]
        # A method that neither the project nor Python defines could be a Tensor's.
        defined = _BUILTIN_METHODS.union(*(file.scan.defined for file in own))
        for file in own:
            for method, places, lines in file.scan.methods:
                if method not in defined:
                    tests = self._tests((file, place) for place in places) if places else ()
                    site = _Site(PROJECT, None, f"{_TENSOR}.{method}", _ANY_CALL, False, False, tests, "")
                    self._guesses[site] += [(file.path, line) for line in lines]

    @property
    def own_names(self) -> set[str]:
        return {
            site.name for site in self._sites if site.owner == PROJECT and self._links.is_torchs(site.name)
        }

    def _tests(self, conditions: Iterable[Condition]) -> tuple[int, ...]:
        """Those of the conditions that test torch."""
        tests = []
        for file, place in conditions:
            if (id(file), place) not in self._term_places:
                term = self._links.condition(file, place)
                self._term_places[id(file), place] = None
                if any(questions_of(term, self._roots)):
                    self._term_places[id(file), place] = len(self._terms)
                    self._terms.append(term)
            tests.append(self._term_places[id(file), place])
        return tuple(each for each in tests if each is not None)

    def questions(self) -> Questions:
        """The dependencies come last, since importing one may patch torch."""
        forms: dict[str, set[str]] = defaultdict(set)
        for site in (*self._sites, *self._guesses):
            forms[site.name].add(site.form)
        for term in self._terms:
            for name, form in questions_of(term, self._roots):
                forms[name].add(form)
        names = sorted(forms, key=lambda name: (not self._links.is_torchs(name), name))
        return {name: sorted(forms[name]) for name in names}

    def judge(self, lookups: Mapping[str, Lookup], torch: Version, *, is_baseline: bool) -> list[TestResult]:
        conditions = Conditions(lookups)
        truths = [conditions.truth(term) for term in self._terms]

        def truth_of(site: _Site) -> Truth:
            return all_hold([truths[place] for place in site.conditions])

        # The project may set a name where torch lacks it.
        supplied = {
            dotted(site.name)
            for site in self._sites
            if site.owner == PROJECT and site.form == ASSIGNMENT and site.conditions
            if lookups[site.name].assignable and truth_of(site) is not Truth.FAILS
        }
        judge = _Judge(torch, supplied)
        for site, places in self._sites.items():
            if not lookups[site.name].is_unknown:
                judge.use(site, lookups[site.name], truth_of(site), places)
        typed = {
            (site.name.rpartition(".")[2], place)
            for site, places in self._sites.items()
            if "()" in site.name and not lookups[site.name].is_unknown
            for place in places
        }
        for site, places in self._guesses.items():
            method = site.name.rpartition(".")[2]
            # Most are no Tensor's methods, and only the baseline can tell which once were.
            if not (is_baseline and lookups[site.name].error):
                untyped = [place for place in places if (method, place) not in typed]
                judge.guess(site, lookups[site.name], truth_of(site), untyped)
        # That a name is neither guarded nor deprecated needs saying only on the baseline.
        return [
            _result(subject, evidence, is_baseline=is_baseline)
            for subject, evidence in judge.subjects.items()
            if is_baseline
            or evidence.error
            or subject.advisory not in (Advisory.GUARDED, Advisory.DEPRECATED)
        ]


class _Judge:
    """Gathers what each use is evidence of. A subject with no error has passed."""

    def __init__(self, torch: Version, supplied: Collection[str]) -> None:
        self.subjects: dict[_Subject, _Evidence] = defaultdict(_Evidence)
        self._torch, self._supplied = torch, supplied

    def use(self, site: _Site, lookup: Lookup, truth: Truth, lines: list[tuple[str, int]]) -> None:
        name = dotted(site.name)
        rows = _rows_for(site, lookup)
        is_set = name in self._supplied or (site.form == ASSIGNMENT and lookup.assignable)
        # A missing name is reported once, and not again for each way of calling it.
        label = name + ASSIGNMENT if site.form == ASSIGNMENT else name
        verdicts = [(label, site.survives_absence, "" if is_set else lookup.error)]
        if site.form.startswith("(") and (not lookup.error or truth is Truth.FAILS):
            verdicts.append((name + site.form, site.survives_refusal, _refusal(site, lookup)))
        for label, survives, error in verdicts:
            plain, guarded = (_Subject(site.owner, kind, label) for kind in (site.advisory, Advisory.GUARDED))
            is_guarded = survives or truth is Truth.OPAQUE
            if error and truth is not Truth.FAILS:
                if not (is_guarded and site.advisory):
                    self._fail(guarded if is_guarded else plain, error, lookup, rows, lines)
                continue
            # A line that this torch steps round has passed, unless what it lacks may be added at run time.
            is_operator = name.startswith("torch.ops.") and not name.startswith("torch.ops.aten.")
            if error and (is_operator or "()" in site.name):
                continue
            may_be_guarded = (site.conditions or survives) and not site.advisory
            for subject in (plain, guarded) if may_be_guarded else (plain,):
                evidence = self.subjects[subject]
                if lookup.deprecated and not evidence.error:
                    evidence.advice = _public(lookup.deprecated, name)
        if site.owner == PROJECT and not any(error for *_, error in verdicts):
            is_reached = truth in (Truth.HOLDS, Truth.FREE)
            self._what_still_works(site, lookup, rows, lines if is_reached else [])

    def _what_still_works(
        self, site: _Site, lookup: Lookup, rows: list[ChangeRow], lines: list[tuple[str, int]]
    ) -> None:
        name = dotted(site.name)
        self._list_changes(site, rows, lines)
        if any(row.effect == "deprecated" for row in rows):
            return
        warnings = {name: lookup.deprecated}
        for keyword in re.findall(r"(\w+)=_", site.form):
            if keyword in lookup.deprecated_keywords:
                warnings[name + site.form] = lookup.deprecated_keywords[keyword]
            warnings.setdefault(name + site.form, "")
        for label, warning in warnings.items():
            evidence = self.subjects[_Subject(PROJECT, Advisory.DEPRECATED, label)]
            if warning and lines and not site.survives_absence:
                what = (lookup.canonical or name) if label == name else label
                said = one_line(_public(warning, name), 200) or "torch says so"
                evidence.error = said if said.startswith(f"{what} is") else f"{what} is deprecated: {said}"
                evidence.advice = rows[0].advice_with_link if rows else _public(warning, name)
                evidence.places.update(lines)
        defaults = lookup.defaults.get(site.form, {})
        if defaults and lines:
            evidence = self.subjects[_Subject(PROJECT, site.advisory, name + site.form)]
            listed = {keyword for row in rows for keyword in row.omitted}
            evidence.defaults = {
                keyword: value for keyword, value in defaults.items() if keyword not in listed
            }
            evidence.calls.update(lines)

    def _list_changes(self, site: _Site, rows: list[ChangeRow], lines: list[tuple[str, int]]) -> None:
        for row in rows:
            if row.effect == "removed":
                continue
            evidence = self.subjects[_Subject(PROJECT, _EFFECTS[row.effect] or site.advisory, row.id)]
            if lines and row.is_in(self._torch):
                evidence.error, evidence.advice = (
                    f"From torch {row.release}, {row.summary}",
                    row.advice_with_link,
                )
                evidence.places.update(lines)
                # A nightly of that very release may be from before the change.
                is_early = (
                    self._torch.is_devrelease and self._torch.release[:2] == Version(row.release).release
                )
                evidence.sure = not is_early and not site.survives_refusal

    def guess(self, site: _Site, lookup: Lookup, truth: Truth, lines: list[tuple[str, int]]) -> None:
        """Judge a method of an object of unknown type as if that were a Tensor."""
        subject, error = _Subject("methods", None, dotted(site.name)), lookup.error or _refusal(site, lookup)
        rows = list(changes_named(subject.label))
        lines = lines if truth in (Truth.HOLDS, Truth.FREE) else []
        if error and lines:
            # Nearly all of these were never a Tensor's, so only a known removal keeps every place.
            shown = lines if rows or lookup.is_stub else sorted(lines)[:_MOST_GUESSED_PLACES]
            self._fail(subject, error, lookup, rows, shown)
            if len(shown) < len(lines):
                self.subjects[
                    subject
                ].advice = f"Search for .{subject.label.rpartition('.')[2]}( to see every call."
        self.subjects[subject].sure = False
        if not error:
            self._list_changes(
                site, [row for row in rows if row.effect == "differs" and not row.given], lines
            )

    def _fail(
        self,
        subject: _Subject,
        error: str,
        lookup: Lookup,
        rows: list[ChangeRow],
        lines: list[tuple[str, int]],
    ) -> None:
        evidence = self.subjects[subject]
        removals = [row.advice_with_link for row in rows if row.effect == "removed"]
        evidence.advice = removals[0] if removals else _public(lookup.remedy, subject.label)
        evidence.error, evidence.sure = error, lookup.sure
        evidence.places.update(lines)
        if lookup.elsewhere and not evidence.advice:
            evidence.error += f"; this torch has {lookup.elsewhere}"
            evidence.fallback_advice = f"See whether {lookup.elsewhere} does the same."
        elif lookup.signature and not lookup.error:
            evidence.fallback_advice = f"It now takes {one_line(lookup.signature, _LONGEST_ADVICE)}."
        elif not subject.label.startswith("torch."):
            package = subject.label.partition(".")[0]
            evidence.fallback_advice = f"Use what a release of {package} for torch {self._torch} offers."


def _rows_for(site: _Site, lookup: Lookup) -> list[ChangeRow]:
    rows = changes_named(dotted(site.name)) or changes_named(lookup.canonical)
    return [row for row in rows if row.fits_call(site.form, site.literals)]


def _refusal(site: _Site, lookup: Lookup) -> str:
    if site.form not in lookup.refusals:
        return ""
    name = lookup.canonical or dotted(site.name)
    if lookup.is_stub:
        return f"{name} was removed: it does nothing but raise an error"
    return f"the call {name}{site.form} is refused: {lookup.refusals[site.form]}"


def _public(message: str, subject: str) -> str:
    """torch's own words, less each sentence that points to a private name."""
    sentences = re.split(r"(?<=\.)\s+", " ".join(message.split()))
    kept = [each for each in sentences if all(map(subject.startswith, _PRIVATE_NAME.findall(each)))]
    return one_line(" ".join(kept), _LONGEST_ADVICE)


def _places(lines: Iterable[tuple[str, int]]) -> tuple[Place, ...]:
    return tuple(Place(*each) for each in sorted(lines))


def _result(subject: _Subject, evidence: _Evidence, *, is_baseline: bool) -> TestResult:
    """Only a candidate's results become findings, so only they keep their places."""
    key = heading(subject.owner, subject.advisory), subject.label
    if not evidence.error:
        if is_baseline:
            return TestResult(*key, Outcome.PASSED, advice=evidence.advice, defaults=evidence.defaults)
        # A default that only became None nearly always stands for the old value.
        defaults = {keyword: value for keyword, value in evidence.defaults.items() if value != "None"}
        return TestResult(
            *key, Outcome.PASSED, places=_places(evidence.calls if defaults else ()), defaults=defaults
        )
    return TestResult(
        *key,
        Outcome.FAILED,
        (own_failure(evidence.error),),
        places=() if is_baseline else _places(evidence.places),
        advisory=subject.advisory or (None if evidence.sure else Advisory.LIKELY),
        advice="" if is_baseline else evidence.advice,
        fallback_advice="" if is_baseline else evidence.fallback_advice,
    )
