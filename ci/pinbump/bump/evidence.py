"""Whether a run proves this very bump. A verdict of pass is needed, and is not enough."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pinbump.bump.installs import Installs
from pinbump.locks.lock import LOCK_FILE, Lock, sha256_of
from pinbump.model.cells import Cell
from pinbump.model.results import LEFT_OUT, CellResult, Revision, Run, State
from pinbump.model.triage import Triage, Verdict
from pinbump.pipeline.folder import today
from pinbump.pipeline.merge import merge
from pinbump.pipeline.runs import FinishedRun
from pinbump.pipeline.scope import Scope
from pinbump.sources.runs import triage_run
from pinbump.util.errors import PinbumpError
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.resolve import Plan, Resolved, resolve


@dataclass(frozen=True)
class Proof:
    triage: Triage
    doubts: tuple[str, ...] = ()  # why a pass does not prove the bump

    @property
    def verdict(self) -> Verdict:
        doubted = self.doubts and self.triage.verdict is Verdict.PASS
        return Verdict.INCONCLUSIVE if doubted else self.triage.verdict


def of_own_run(outcome: FinishedRun, scope: Scope, installs: Installs) -> Proof:
    ids = [cell.id for cell in scope.cells if cell.role == "candidate"]
    locks = {cell_id: lock for cell_id in ids if (lock := outcome.folder.read_lock(cell_id))}
    doubts = [
        *_excused(outcome.triage, ids, scope.run.require_all),
        *_other_packages(locks, scope.cells, installs),
    ]
    return Proof(outcome.triage, tuple(doubts))


def of_report(folder: Path, scope: Scope, installs: Installs) -> Proof:
    """Raises PinbumpError unless the report is of this code and these wheels.

    Its verdict is worked out again from its results, since a `known` entry may have expired.
    """
    merged = merge([folder])
    locks = {
        cell_id: Lock.read(sources[-1] / LOCK_FILE)
        for cell_id, sources in merged.sources.items()
        if (sources[-1] / LOCK_FILE).is_file()
    }
    faults = list(_other_code(merged.run, merged.results, scope))
    tested: list[str] = []
    if not faults:
        reader = installs.uv.reader
        wheels = _Wheels(reader, resolve(scope.matrix, reader, today()), locks)
        for cell in (cell for cell in scope.cells if cell.role == "candidate"):
            found, fault = wheels.counterpart(cell, scope.matrix.cell(cell.baseline), merged.run)
            tested += [found] if found else []
            faults += [fault] if fault else []
    if faults:
        raise PinbumpError("\n  ".join([f"the report in {folder} is not evidence for this bump:", *faults]))
    triage = triage_run(
        replace(merged.run, require_all=True, policy=scope.matrix.policy), merged.results, today()
    )
    doubts = [
        *_excused(triage, tested, True),
        *_other_packages({i: locks[i] for i in tested}, merged.run.cells, installs),
    ]
    doubts += [] if triage.complete else ["the report is partial: it was filtered, or not every cell ran"]
    return Proof(triage, tuple(doubts))


def _excused(triage: Triage, candidates: list[str], require_all: bool) -> Iterator[str]:
    """`known` may excuse a test or a cause. Excusing the new pin as a whole leaves nothing proved."""
    if triage.verdict is not Verdict.PASS:
        return
    blankets = {use.entry.label for use in triage.known if not use.entry.test and not use.entry.cause}
    for row in (row for row in triage.grid if row.cell in candidates):
        unrun = any(square.state is State.NOT_RUN_HERE for square in row.squares) and require_all
        ran = [square for square in row.squares if square.state not in LEFT_OUT]
        jobs = any(problem.known and row.cell in problem.cells for problem in triage.problems)
        tests = any(test.cell == row.cell and test.known in blankets for test in triage.tests)
        if unrun or jobs or tests or any(square.state is not State.COMPLETED for square in ran):
            yield f"{row.cell} passes only because a `known` entry excuses the whole cell or a whole job"


def _other_packages(locks: Mapping[str, Lock], cells: Sequence[Cell], installs: Installs) -> Iterator[str]:
    """A cell forces its torch on every package, and matches companions to it, whatever the files say."""
    proposal = installs.proposal
    for cell_id, lock in locks.items():
        yield from installs.untested(next(cell for cell in cells if cell.id == cell_id), lock)
        for name, version in proposal.move.others.items():
            tested = lock.versions.get(name, "")
            if not tested or Version(Version(tested).public) != Version(Version(version).public):
                had = f"{name} {tested}" if tested else f"no {name}"
                yield f"{cell_id} was tested with {had}, but its pin would be {version}"
        for entry in (entry for entry in lock.held if entry.name in proposal.decisions):
            pinned = proposal.decisions[entry.name].after.version
            takes = SpecifierSet(f"=={pinned}" if pinned[:1].isdigit() else pinned)
            if not takes.contains(Version(str(entry.version)), prereleases=True):
                yield (
                    f"{cell_id} was tested with {entry.name} {entry.version}, but its pin would be "
                    f"{pinned}. List it under `companions`"
                )


def _other_code(run: Run, results: Mapping[str, CellResult], scope: Scope) -> Iterator[str]:
    here = scope.run.revision
    if not here.commit:
        yield "this project has no git commit, so nothing shows that the report is of its code"
        return
    runs = [run, *(result.run for result in results.values())]
    for revision in dict.fromkeys(each.revision for each in runs if each.revision != here):
        yield _difference(revision, here)
    for profile in sorted({each.profile for each in runs} - {scope.run.profile}):
        yield f"it ran {f'the profile {profile}: give' if profile else 'no profile: leave out'} --profile"
    if {Path(each.matrix_file).name for each in runs} != {scope.matrix.path.name}:
        yield f"it ran another matrix than {scope.matrix.path.name}: name that one with --matrix"
    if missing := [suite for suite in scope.run.suites if suite not in run.suites]:
        yield f"it lacks the suites {', '.join(missing)}"


def _difference(reported: Revision, here: Revision) -> str:
    if (reported.commit, reported.uncommitted) != (here.commit, here.uncommitted):
        return f"it is of {_words(reported)}, and this checkout is {_words(here)}"
    if reported.merge_base != here.merge_base:
        ran = reported.merge_base[:10] or "the same code as its candidate"
        if not here.merge_base:
            return f"some of its baselines ran {ran}, and others did not"
        return f"its baseline ran {ran}, and not the old code: run it with --base {here.merge_base[:10]}"
    return "its candidate did not have what `sync` changes: make it with `pinbump bump VERSION --out DIR`"


def _words(revision: Revision) -> str:
    edits = f" with uncommitted edits ({revision.uncommitted})" if revision.uncommitted else ""
    return f"commit {revision.commit[:10] or 'unknown'}{edits}"


@dataclass(frozen=True)
class _Wheels:
    """Compares the wheels that the bump would test with those in a report's locks."""

    reader: IndexReader
    plan: Plan
    locks: Mapping[str, Lock]

    def counterpart(self, cell: Cell, baseline: Cell, run: Run) -> tuple[str, str]:
        """The id of the report's cell that stands for this candidate, or else why there is none."""
        fault = "it has no candidate there whose environment was locked"
        for other in run.cells:
            if other.role == "candidate" and other.target == cell.target and other.id in self.locks:
                fault = self._mismatch(cell, other.id) or self._mismatch(baseline, other.baseline, "torch")
                if not fault:
                    return other.id, ""
                if Version(self.locks[other.id].versions["torch"]).public == cell.pin.torch:
                    break
        return "", f"for {cell.id}, {fault}"

    def _mismatch(self, cell: Cell, reported: str, only: str = "") -> str:
        planned = self.plan.cells[cell.id]
        if not isinstance(planned, Resolved) or reported not in self.locks:
            return f"{reported} left no lock" if isinstance(planned, Resolved) else str(planned)
        held = {str(entry.name): entry for entry in self.locks[reported].held}
        for wheel in (wheel for wheel in planned.wheels if only in ("", wheel.name)):
            if not (entry := held.get(wheel.name)):
                return f"{reported} had no {wheel.name}. List it under `companions`, and run it again"
            if str(entry.version) != wheel.version:
                return f"{reported} had {wheel.name} {entry.version}, not {wheel.version}"
            try:
                if sha256_of(entry) != (wheel.sha256 or self.reader.sha256(wheel.url)):
                    return (
                        f"{reported} had other bytes of {wheel.name} {wheel.version} than the index has now"
                    )
            except Outage as outage:
                return str(outage)
        return ""
