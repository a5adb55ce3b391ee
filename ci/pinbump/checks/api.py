"""The api check: whether each use of torch in the source would still work in this cell.

A result's key comes from the source alone. It is thus the same in every cell, whatever that cell's torch has.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pinbump.checks.lookups import Lookup, Questions
from pinbump.checks.sources import PROJECT, SourceFile, heading
from pinbump.checks.walker import ASSIGNMENT, Use
from pinbump.model.outcomes import Advisory, Outcome, Place, TestResult
from pinbump.model.results import own_failure
from pinbump.util.text import one_line

_TENSOR = "torch:Tensor"
# Every method that is not a Tensor's is stored, since only the baseline can tell which once were.
_MOST_LIKELY_PLACES = 10
_BUILTIN_METHODS = {name for kind in (str, bytes, list, dict, set) for name in dir(kind)}


class _Subject(NamedTuple):
    """Uses that are reported together."""

    owner: str
    advisory: Advisory | None
    label: str


@dataclass
class _Evidence:
    error: str = ""
    sure: bool = True
    places: set[Place] = field(default_factory=set)  # of the uses that fail


def dotted(name: str) -> str:
    return name.replace(":", ".").removesuffix(".")


class Usage:
    """What a cell's source asks of torch."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self._files = files
        self._own = [file for file in files if file.owner == PROJECT]
        self._methods = self._tensor_methods()
        self._flags: dict[str, dict[str, list[str]]] = defaultdict(dict)  # by owner
        for file in files:
            self._flags[file.owner].update(file.scan.flags)
        self._supplied = set()  # names that the project sets where torch lacks them
        for file in self._own:
            for use in file.scan.uses:
                if use.form == ASSIGNMENT and use.name in use.instead_of:
                    self._supplied.add(dotted(use.name))

    def _tensor_methods(self) -> dict[str, set[Place]]:
        """The calls that could be a Tensor's methods: neither the project nor Python defines such a name."""
        others = _BUILTIN_METHODS.union(*(file.scan.defined for file in self._own))
        methods: dict[str, set[Place]] = defaultdict(set)
        for file in self._own:
            for method, lines in file.scan.methods.items():
                if method not in others:
                    methods[f"{_TENSOR}.{method}"].update(Place(file.path, line) for line in lines)
        return methods

    def questions(self) -> Questions:
        forms: dict[str, set[str]] = defaultdict(set)
        tested = set(self._methods)
        for file in self._files:
            tested.update(*file.scan.flags.values())
            for use in file.scan.uses:
                forms[use.name].add(use.form)
                tested.update(use.needs, use.instead_of)
        return {name: sorted(forms[name]) for name in sorted({*forms, *tested})}

    def judge(self, lookups: Mapping[str, Lookup]) -> list[TestResult]:
        subjects: dict[_Subject, _Evidence] = defaultdict(_Evidence)
        for file in self._files:
            for use in file.scan.uses:
                for subject, error in self._verdicts(use, file, lookups):
                    evidence = subjects[subject]
                    if error:
                        evidence.error, evidence.sure = error, lookups[use.name].sure
                        evidence.places.add(Place(file.path, use.line))
        results = []
        for (owner, advisory, label), evidence in subjects.items():
            kind = advisory if advisory or evidence.sure else Advisory.LIKELY
            results.append(
                _result(heading(owner, advisory), label, evidence.error, sorted(evidence.places), kind)
            )
        for name, places in self._methods.items():
            first = sorted(places)[:_MOST_LIKELY_PLACES]
            results.append(_result("methods", dotted(name), lookups[name].error, first, Advisory.LIKELY))
        return results

    def _verdicts(
        self, use: Use, file: SourceFile, lookups: Mapping[str, Lookup]
    ) -> Iterator[tuple[_Subject, str]]:
        """What this use is evidence of, each with its error or an empty string."""
        name, lookup = dotted(use.name), lookups[use.name]
        if lookup.error and use.form.startswith("("):
            return  # a missing name is reported once, and not again for each way of calling it
        flags = self._flags[file.owner]
        tested = [flags[flag] for flag in use.asks if flag in flags]
        is_guarded = use.guarded or name in self._supplied or not all(tested)
        if is_guarded and file.advisory:
            return
        error = _error_of(use, lookup)
        if not error or _is_reached(use, tested, lookups):
            yield (
                _Subject(file.owner, Advisory.GUARDED if is_guarded else file.advisory, name + use.form),
                error,
            )
        if file.owner == PROJECT and not (use.form or lookup.error or is_guarded):
            warning = lookup.deprecated and f"{name} is deprecated: {one_line(lookup.deprecated, 200)}"
            yield _Subject(PROJECT, Advisory.DEPRECATED, name), warning


def _error_of(use: Use, lookup: Lookup) -> str:
    if use.form in lookup.refusals:
        return f"the call {dotted(use.name)}{use.form} is refused: {lookup.refusals[use.form]}"
    if use.form == ASSIGNMENT and lookup.assignable:
        return ""
    return f"{lookup.error}; this torch has {lookup.elsewhere}" if lookup.elsewhere else lookup.error


def _is_reached(use: Use, tested_by_flags: list[list[str]], lookups: Mapping[str, Lookup]) -> bool:
    def lacks(names: Sequence[str]) -> bool:
        return any(lookups[name].error for name in names)

    if lacks(use.needs) or any(map(lacks, tested_by_flags)):
        return False
    return not use.instead_of or lacks(use.instead_of)


def _result(
    classname: str, name: str, error: str, places: list[Place], advisory: Advisory | None
) -> TestResult:
    if not error:
        return TestResult(classname, name, Outcome.PASSED)
    failures = (own_failure(error),)
    return TestResult(classname, name, Outcome.FAILED, failures, places=tuple(places), advisory=advisory)
