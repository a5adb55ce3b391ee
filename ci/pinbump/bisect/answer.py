"""What a bisection found. bisect.json is this, and the reports are drawn from it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from pinbump.bisect.question import Choice
from pinbump.bisect.search import breaks
from pinbump.bisect.symptoms import Judgement, Symptom
from pinbump.causes import short_trace
from pinbump.explain.torches import compare_link
from pinbump.model.explanation import TorchBuild
from pinbump.model.results import CellResult, Installed
from pinbump.sources.runs import package_differences


@dataclass(frozen=True)
class Trial:
    version: str
    channel: str
    outcome: str  # good, bad or skipped
    reason: str
    cell: str
    sha256: str = ""
    commit: str = ""
    resumed: bool = False  # its result is that of an interrupted bisection

    @property
    def build(self) -> TorchBuild:
        return TorchBuild(self.version, self.channel, self.commit, self.sha256)

    def __str__(self) -> str:
        said = f"torch {self.version}: {self.outcome}{' (resumed)' if self.resumed else ''}"
        return f"{said}: {self.reason}" if self.reason else said


@dataclass(frozen=True)
class BreakCause:
    headline: str
    suite: str
    tests: tuple[str, ...]
    nodeid: str  # of the first test, if pytest ran it
    trace: str


@dataclass(frozen=True)
class Break:
    last_good: str  # the last wheel without these causes; after an earlier break it fails for others
    first_bad: str
    suspects: tuple[str, ...]  # the wheels between the two that gave no answer: any may be the first bad
    compare: str
    causes: tuple[BreakCause, ...]
    # Each other package that had to change with torch, with both versions.
    differences: dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Answer:
    last_good: str | None
    first_bad: str | None
    breaks: tuple[Break, ...]
    steps: tuple[Trial, ...]
    skipped: tuple[str, ...]
    place: str = ""
    problem: str = ""  # why there is no answer
    notes: tuple[str, ...] = ()

    def step(self, version: str) -> Trial:
        return next(step for step in self.steps if step.version == version)


@dataclass(frozen=True)
class Tried:
    step: Trial
    judgement: Judgement
    installed: Installed | None


def tried_of(wheel: Choice, result: CellResult, judgement: Judgement, *, resumed: bool) -> Tried:
    step = Trial(str(wheel.version), wheel.channel, judgement.outcome, judgement.reason, result.cell.id)
    if result.installed:
        step = replace(step, sha256=result.installed.torch_sha256, commit=result.installed.torch_commit)
    return Tried(replace(step, resumed=resumed), judgement, result.installed)


def seen_in(tried: Mapping[int, Tried]) -> dict[int, frozenset[Symptom] | None]:
    return {place: None if t.judgement.skipped else t.judgement.symptoms for place, t in tried.items()}


def answer_of(versions: Sequence[str], tried: Mapping[int, Tried], problem: str = "") -> Answer:
    found = tuple(
        _break(tried[low], tried[high], versions[low + 1 : high])
        for low, high in ([] if problem else breaks(seen_in(tried)))
    )
    return Answer(
        found[0].last_good if found else None,
        found[0].first_bad if found else None,
        found,
        tuple(each.step for each in tried.values()),
        tuple(versions[place] for place in sorted(tried) if tried[place].judgement.skipped),
        problem=problem,
    )


def _break(before: Tried, after: Tried, between: Sequence[str]) -> Break:
    old, new = (each.installed.packages if each.installed else {} for each in (before, after))
    changed = package_differences(old, new) if old and new else {}
    return Break(
        before.step.version,
        after.step.version,
        tuple(between),
        compare_link(before.step.build, after.step.build),
        group_by_cause(after.judgement.symptoms - before.judgement.symptoms),
        {name: versions for name, versions in changed.items() if name != "torch"},
    )


def group_by_cause(symptoms: Collection[Symptom]) -> tuple[BreakCause, ...]:
    by_cause: dict[str, list[Symptom]] = {}
    for symptom in sorted(symptoms, key=lambda each: (each.suite, each.label, each.cause)):
        by_cause.setdefault(symptom.cause, []).append(symptom)
    return tuple(
        BreakCause(
            (first := same[0]).headline,
            first.suite,
            tuple(symptom.label for symptom in same),
            first.nodeid,
            short_trace(first.failure),
        )
        for same in by_cause.values()
    )
