"""The api check: whether each use of torch in the source would still work in this cell."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pinbump.checks.answers import Lookup, Questions
from pinbump.checks.sources import PROJECT, SourceFile
from pinbump.checks.uses import ASSIGNMENT, Use
from pinbump.model.outcomes import Advisory, Outcome, Place, TestResult
from pinbump.model.results import own_failure
from pinbump.util.text import one_line

TENSOR = "torch:Tensor"
# Every method that is not a Tensor's is stored, since only the baseline can tell which once were.
_MOST_LIKELY_PLACES = 10
_BUILTIN_METHODS = {name for kind in (str, bytes, list, dict, set) for name in dir(kind)}


class _Subject(NamedTuple):
    """Uses that are reported together."""

    owner: str
    advisory: Advisory | None
    label: str

    @property
    def classname(self) -> str:
        is_own = self.owner == PROJECT and self.advisory
        return self.advisory.value if is_own and self.advisory else self.owner


@dataclass
class _Evidence:
    error: str = ""
    deprecated: str = ""
    places: set[Place] = field(default_factory=set)  # of the uses that fail, or else of all


def dotted(name: str) -> str:
    return name.replace(":", ".").removesuffix(".")


def tensor_methods(files: Sequence[SourceFile]) -> dict[str, list[Place]]:
    """The calls that could be a Tensor's methods: the project defines no such name, and nor does Python."""
    own = [file for file in files if file.owner == PROJECT]
    others = _BUILTIN_METHODS.union(*(file.scan.defined for file in own))
    methods: dict[str, list[Place]] = defaultdict(list)
    for file in own:
        for method, lines in file.scan.methods.items():
            if method not in others:
                methods[f"{TENSOR}.{method}"] += [Place(file.path, line) for line in lines]
    return methods


def questions_of(files: Sequence[SourceFile], methods: dict[str, list[Place]]) -> Questions:
    forms: dict[str, set[str]] = defaultdict(set, {name: set() for name in methods})
    for file in files:
        for use in file.scan.uses:
            forms[use.name].add(use.form)
            for name in (*use.needs, *use.instead_of):
                forms[name].add("")
    return {name: sorted(each) for name, each in forms.items()}


def judge_uses(files: Sequence[SourceFile], answers: dict[str, Lookup]) -> list[TestResult]:
    subjects: dict[_Subject, _Evidence] = defaultdict(_Evidence)
    supplied = _supplied_by_project(files)
    for file in files:
        for use in file.scan.uses:
            answer = answers[use.name]
            error = _error_of(use, answer)
            if error is None or (error and not _is_reached(use, answers)):
                continue
            advisory = file.advisory
            if use.guarded or (error and dotted(use.name) in supplied):
                if advisory and error:
                    continue
                advisory = advisory or Advisory.GUARDED
            elif not answer.sure:
                advisory = advisory or Advisory.LIKELY
            evidence = subjects[_Subject(file.owner, advisory, dotted(use.name) + use.form)]
            if error and not evidence.error:
                evidence.error, evidence.places = error, set()
            if answer.deprecated and not use.form:
                evidence.deprecated = answer.deprecated
            if error or (evidence.deprecated and not evidence.error):
                evidence.places.add(Place(file.path, use.line))
    return list(_results(subjects))


def _supplied_by_project(files: Sequence[SourceFile]) -> set[str]:
    """Names that the project sets where torch lacks them."""
    uses = (use for file in files if file.owner == PROJECT for use in file.scan.uses)
    return {dotted(use.name) for use in uses if use.form == ASSIGNMENT and use.name in use.instead_of}


def _error_of(use: Use, answer: Lookup) -> str | None:
    """An empty string if the use works, and None if nothing can be said."""
    name = dotted(use.name)
    if answer.unknown:
        return None
    if use.form.startswith("("):
        refusal = answer.calls.get(use.form)  # a name that is missing is reported once, and not for each call
        return refusal and f"{name}{use.form} is refused: {refusal}"
    if use.form == ASSIGNMENT and answer.assignable:
        return ""
    return f"{answer.error}; this torch has {answer.elsewhere}" if answer.elsewhere else answer.error


def _is_reached(use: Use, answers: dict[str, Lookup]) -> bool:
    if any(answers[name].error for name in use.needs):
        return False
    return not use.instead_of or any(answers[name].error for name in use.instead_of)


def _results(subjects: dict[_Subject, _Evidence]) -> Iterator[TestResult]:
    for subject, evidence in subjects.items():
        key = (subject.classname, subject.label)
        places = tuple(sorted(evidence.places))
        if evidence.error:
            failure = own_failure(evidence.error)
            yield TestResult(*key, Outcome.FAILED, (failure,), places=places, advisory=subject.advisory)
        elif evidence.deprecated:
            failure = own_failure(f"{subject.label} is deprecated: {one_line(evidence.deprecated, 200)}")
            # Only the project's own deprecated uses are reported. The others show that it is not new.
            places = () if subject.advisory not in (None, Advisory.EXAMPLES) else places
            yield TestResult(*key, Outcome.PASSED, (failure,), places=places, advisory=Advisory.DEPRECATED)
        else:
            yield TestResult(*key, Outcome.PASSED)


def judge_methods(methods: dict[str, list[Place]], answers: dict[str, Lookup]) -> list[TestResult]:
    results = []
    for name, places in methods.items():
        key = ("methods", dotted(name))
        if not answers[name].error:
            results.append(TestResult(*key, Outcome.PASSED))
            continue
        first = tuple(sorted(set(places))[:_MOST_LIKELY_PLACES])
        failures = (own_failure(answers[name].error),)
        results.append(TestResult(*key, Outcome.FAILED, failures, places=first, advisory=Advisory.LIKELY))
    return results
