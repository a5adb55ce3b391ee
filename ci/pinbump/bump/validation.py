"""Old code on the old pin against new code on the new pin: by a run of its own, or by a report of one."""

from dataclasses import replace
from pathlib import Path

from pinbump.bump.commands import say
from pinbump.bump.evidence import Proof, of_own_run, of_report
from pinbump.bump.installs import Installs
from pinbump.bump.proposal import Proposal
from pinbump.bump.starting_point import StartingPoint
from pinbump.matrix.moved import bump_matrix
from pinbump.model.specs import Request
from pinbump.pipeline.folder import shown_path
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.programs import check_command
from pinbump.pipeline.runs import run_matrix
from pinbump.pipeline.scope import Scope, scope_of
from pinbump.report.terminal import show_triage


def is_narrowed(request: Request) -> bool:
    return bool(request.cells or request.suites or request.keyword)


def scope_of_bump(today: StartingPoint, proposal: Proposal, request: Request) -> Scope:
    assert proposal.old  # validating without today's pin has been refused
    old = today.base.matrix if today.base else None
    matrix = bump_matrix(today.matrix, proposal.old, proposal.new, old, proposal.move.python)
    scope = scope_of(matrix, replace(request, require_all=not is_narrowed(request)), today.base)
    if scope.run.command:
        check_command(scope)
    notes = [today.note] if today.note else []
    left_out = {cell.target for cell in today.matrix.cells} - {cell.target for cell in matrix.cells}
    for accelerator, python, system in sorted(left_out):
        place = f"{accelerator} with Python {python}{system and f' on {system}'}"
        notes.append(f"Not tested on {place}: the matrix has no {proposal.new.channel} candidate there")
    return replace(scope, run=replace(scope.run, notes=(*scope.run.notes, *notes)))


def on_stage(scope: Scope, installs: Installs, synced: str) -> Scope:
    """The candidates run the copy that has the bump, and each cell gets what its files install."""
    run = replace(scope.run, revision=replace(scope.run.revision, synced=synced))
    return replace(scope, staged=installs.uv.cwd, versions=installs.by_cell, run=run)


def validate_by_run(scope: Scope, installs: Installs, out: Path | None) -> tuple[Proof, Path]:
    """The evidence, and the run's folder."""
    outcome = run_matrix(Lab.open(scope, out))
    say("")
    show_triage(outcome.triage)
    say(f"\nReport: {shown_path(outcome.folder.path / 'triage.html')} (also .md and .json)")
    print()
    if outcome.interrupted:
        raise KeyboardInterrupt
    return of_own_run(outcome, scope, installs), outcome.folder.path


def validate_by_report(report: Path, scope: Scope, installs: Installs) -> Proof:
    evidence = of_report(report, scope, installs)
    show_triage(evidence.triage)
    print()
    return evidence
